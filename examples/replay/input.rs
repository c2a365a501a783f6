//! Opening the input and choosing its reader.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use same_file::Handle;

use crate::header::Header;
use crate::lines::Lines;
use crate::options::Options;
use crate::printable::printable;
use crate::timestamp::TimeReader;
use crate::trace::{Collector, Trace};
use crate::{access_log, progress, table};

pub struct Input {
    /// Safe to show.
    pub name: String,
    /// `None` for standard input.
    file: Option<File>,
}

impl Input {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            ensure!(
                path.is_some() || !io::stdin().is_terminal(),
                "no input; name a file, or pipe one in"
            );
            return Ok(Self { name: "standard input".into(), file: None });
        };
        let file = File::open(path).with_context(|| {
            format!("cannot open {}", printable(path.as_os_str().as_encoded_bytes()))
        })?;
        let name = path.file_name().unwrap_or(path.as_os_str());
        Ok(Self { name: printable(name.as_encoded_bytes()), file: Some(file) })
    }

    /// Refuses a path that is the input under any name, or that is not meant for a picture.
    pub fn check_plot_path(&self, path: &Path) -> Result<()> {
        let shown = printable(path.as_os_str().as_encoded_bytes());
        if path.is_file() {
            let input = match &self.file {
                Some(file) => Handle::from_file(file.try_clone()?),
                None => Handle::stdin(),
            };
            let plot = Handle::from_path(path).with_context(|| format!("cannot open {shown}"))?;
            ensure!(
                !input.is_ok_and(|input| input == plot),
                "--plot {shown} would overwrite the input; choose another name"
            );
        }
        // This also protects a log that is piped in, which cannot be recognised.
        ensure!(
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")),
            "--plot {shown}: the plot is an SVG file, so end its name with .svg"
        );
        Ok(())
    }

    pub fn read(self, options: &Options) -> Result<Trace> {
        let lines = match self.file {
            Some(file) => {
                let metadata = file.metadata()?;
                let size = metadata.is_file().then_some(metadata.len());
                Lines::new(progress::reading(size).wrap_read(file))?
            }
            None => Lines::new(progress::reading(None).wrap_read(io::stdin()))?,
        };
        let times = TimeReader::new(options.time_format.clone(), options.time_unit);
        let mut collector = Collector::new(options.strict);

        // A header wins if it comes first, since a CSV file may quote log lines in a column.
        let first_log_line = lines.head().position(access_log::is_log_line);
        let header = Header::find(lines.head().take(first_log_line.unwrap_or(usize::MAX)), options);
        match header {
            Err(_) if first_log_line.is_some() => {
                ensure!(
                    !options.names_columns(),
                    "--time, --key and --cost name CSV columns, but this reads as an access log, \
                     where the address is the client; leave them out, or check the names"
                );
                access_log::read(lines, times, &mut collector)?;
            }
            header => table::read(lines, &header?, times, &mut collector)?,
        }
        collector.finish()
    }
}
