//! Progress, rate and time left for long work. Nothing is drawn unless the standard error is a
//! terminal.

use std::io::Read;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TEMPLATE: &str = "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
const OPEN_ENDED_TEMPLATE: &str = "{msg} {bytes}, {bytes_per_sec}";

/// Clears its line on drop.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(activity: &'static str) -> Self {
        Self::with_template(activity, TEMPLATE)
    }

    /// For work whose total is not known.
    pub fn open_ended(activity: &'static str) -> Self {
        Self::with_template(activity, OPEN_ENDED_TEMPLATE)
    }

    fn with_template(activity: &'static str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_message(activity);
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    /// Advances by what is read.
    pub fn counting(&self, source: impl Read) -> impl Read {
        self.0.wrap_read(source)
    }

    /// For work of which `done_bytes` came before, and do not count towards the rate.
    pub fn joining(activity: &'static str, done_bytes: u64) -> Self {
        let progress = Self::new(activity);
        progress.update(done_bytes, done_bytes);
        progress.0.reset_eta();
        progress
    }

    pub fn update(&self, done_bytes: u64, total_bytes: u64) {
        self.0.update(|state| {
            state.set_len(total_bytes.max(done_bytes));
            state.set_pos(done_bytes);
        });
    }
}
