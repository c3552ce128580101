//! Keeps a scan from taking much of Redis's time.

use std::time::Instant;

/// So the scan works for a fifth of the time, and less often the slower Redis answers.
const REST_PER_WORK: u32 = 4;

/// Times the steps of a scan.
pub struct Pace {
    step_began: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            step_began: Instant::now(),
        }
    }

    /// Ends a step, and sleeps for as long as that has earned.
    pub fn rest(&mut self) {
        std::thread::sleep(REST_PER_WORK * self.step_began.elapsed());
        self.step_began = Instant::now();
    }
}
