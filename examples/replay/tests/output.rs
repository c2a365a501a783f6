//! The plot, and what reaches the terminal.

use std::{fs, io};

use super::{LOG, assert_mentions, json, options, replay, replay_file};

const HOSTILE: &str = "<b>&\u{1b}[2J\u{9b}\u{202e}";

/// The plot's texts, and the number of shapes that it fills.
fn plotted(file_name: &str, input: &str, args: &[&str]) -> (String, usize) {
    let folder = tempfile::tempdir().unwrap();
    let (file, plot) = (folder.path().join(file_name), folder.path().join("plot.svg"));
    fs::write(&file, input).unwrap();
    replay_file(&file, &[args, &["--plot", plot.to_str().unwrap()]].concat()).unwrap();
    let svg = fs::read_to_string(plot).unwrap();
    let svg = roxmltree::Document::parse(&svg).unwrap();
    let named = |name| svg.descendants().filter(move |node| node.has_tag_name(name));
    (named("text").filter_map(|node| node.text()).collect(), named("polygon").count())
}

#[test]
fn plots_offered_and_admitted_for_each_algorithm() {
    let (text, shapes) = plotted("access.log", LOG, &[]);
    assert_mentions(
        &text,
        &["access.log at 2/min", "fixed-window", "5 allowed, 1 denied", "10:01:00"],
    );
    assert_eq!(shapes, 10);
}

#[test]
fn plots_extreme_traces() {
    for rows in ["0,0\n", "0,1\n9223372036.854775807,18446744073709551615\n"] {
        let args = ["--cost", "cost", "--time-unit", "s"];
        assert_mentions(&plotted("t.csv", &format!("time,cost\n{rows}"), &args).0, &["1970-01-01"]);
    }
}

// Windows allows no such file name.
#[cfg(unix)]
#[test]
fn a_file_name_stays_text_in_the_plot() {
    assert_mentions(&plotted(HOSTILE, LOG, &[]).0, &[r"<b>&\u{1b}[2J\u{9b}\u{202e} at 2/min"]);
}

#[test]
fn text_from_a_log_cannot_drive_the_terminal() {
    let csv = format!("time,key\n1700000000,{HOSTILE}\n{HOSTILE},a\n");
    let args = ["--key", "key", "--limit", "0/s"];
    let table = replay(&csv, &args).unwrap();
    let as_json = replay(&csv, &[&args[..], &["--json"]].concat()).unwrap().report;
    let error = replay(format!("time,{HOSTILE}\n"), &args).unwrap_err();
    for text in [table.report, table.warnings, as_json, error] {
        assert!(text.is_ascii() && !text.contains('\u{1b}') && text.contains("<b>&"), "{text:?}");
    }
    assert_eq!(json(&csv, &args)["results"][0]["most_throttled"][0]["client"], HOSTILE);
}

#[test]
fn the_plot_never_overwrites_the_input() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link, other] =
        ["log.svg", "link.svg", "old.log"].map(|name| folder.path().join(name));
    fs::write(&file, LOG).unwrap();
    fs::write(&other, LOG).unwrap();
    fs::hard_link(&file, &link).unwrap();
    for (plot, cause) in [(&file, "overwrite"), (&link, "overwrite"), (&other, "end its name")] {
        let error = replay_file(&file, &["--plot", plot.to_str().unwrap()]).unwrap_err();
        assert_mentions(&error, &[cause]);
        assert_eq!(fs::read_to_string(plot).unwrap(), LOG);
    }
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_output_is() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{LOG}damaged\n")).unwrap();
    let options = options(file.path(), &[]);
    let (reader, closed) = io::pipe().unwrap();
    drop(reader);
    assert!(crate::run(&options, &mut &closed, &mut &closed).is_ok());
    let error = crate::run(&options, &mut &mut [0; 8][..], &mut io::sink()).unwrap_err();
    assert_eq!(error.to_string(), "cannot write the report");
}
