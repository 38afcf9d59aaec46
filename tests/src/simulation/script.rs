//! A run whose steps come from a fuzzer rather than from one seed.

use super::run::Run;

impl Run {
    /// Every three bytes are one step. They reseed the generator, so a step keeps its nature when
    /// those around it are changed, moved or dropped.
    pub fn play(mut self, script: &[u8]) {
        for &[kind, high, low] in script.as_chunks().0 {
            self.generator.random.seed(u32::from_be_bytes([0, kind, high, low]).into());
            match kind {
                0..3 => self.crash_and_recover(),
                3..6 => self.light_fuse(10),
                6..16 if self.hazards.is_healing() => self.heal(),
                _ => self.step(),
            }
            if !self.is_running() {
                self.crash_and_recover();
            }
        }
        self.crash_and_recover();
        self.end_empty();
    }
}
