//! Capturing what is logged on the test's own thread.

use std::cell::RefCell;
use std::io::Write;
use std::sync::Once;

thread_local! {
    static LOGGED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThisThread;

impl Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOGGED.with_borrow_mut(|logged| logged.write(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The subscriber is global, since `tracing` caches for all threads whether anyone listens.
pub fn start() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing_subscriber::fmt().with_writer(|| ThisThread).init());
    LOGGED.with_borrow_mut(Vec::clear);
}

pub fn text() -> String {
    LOGGED.with_borrow(|logged| String::from_utf8_lossy(logged).into())
}
