//! Showing that a long command is at work. It is drawn on standard error if that is a terminal, and is
//! cleared when it is dropped.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TICK: Duration = Duration::from_millis(100);
/// A command that is quicker than this shows nothing.
const GRACE: Duration = Duration::from_millis(500);

/// Counts keys.
pub(super) fn keys(doing: &'static str) -> ProgressBar {
    start(doing, "{spinner} {msg}: {human_pos} keys, {elapsed}", None)
}

/// Counts bytes, up to a `total`.
pub(super) fn bytes(doing: &'static str, total: u64) -> ProgressBar {
    start(doing, "{msg} {wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left", Some(total))
}

/// Counts bytes that have no known end.
pub(super) fn endless_bytes(doing: &'static str) -> ProgressBar {
    start(doing, "{spinner} {msg}: {binary_bytes}, {elapsed}", None)
}

/// Shows a spinner during `work`, whose size is not known.
pub(super) async fn during<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    match tokio::time::timeout(GRACE, &mut work).await {
        Ok(done) => done,
        Err(_) => {
            let _spinner = spinner(doing);
            work.await
        }
    }
}

pub(super) fn spinner(doing: &'static str) -> ProgressBar {
    start(doing, "{spinner} {msg}, {elapsed}", None)
}

/// The progress of a command that prints as it goes. A terminal gets none, since it would draw over the
/// output.
pub(super) fn beside_output(progress: impl FnOnce() -> ProgressBar) -> ProgressBar {
    if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress() }
}

/// The same for one that reads as it goes too, and must not draw over what is being typed.
pub(super) fn beside_input_and_output(progress: impl FnOnce() -> ProgressBar) -> ProgressBar {
    if io::stdin().is_terminal() { ProgressBar::hidden() } else { beside_output(progress) }
}

fn start(doing: &'static str, template: &str, total: Option<u64>) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(TICK);
    bar
}
