//! Progress, rate and time left for long work. Nothing is drawn unless the standard error is a
//! terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TEMPLATE: &str = "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";

/// Clears its line on drop.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(activity: &'static str) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_message(activity);
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn update(&self, done_bytes: u64, total_bytes: u64) {
        self.0.update(|state| {
            state.set_len(total_bytes.max(done_bytes));
            state.set_pos(done_bytes);
        });
    }
}
