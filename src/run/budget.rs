//! What a run may use of time and output. Times are from the start of the run.

use std::time::Duration;

use serde_json::Value;

use crate::fence::Fence;
use crate::limits::Limits;

/// The time that counts against `wall_ms`, which stands still while an approval is asked.
pub(super) struct WallClock {
    elapsed: Duration,
    last_step: Duration,
}

impl WallClock {
    pub fn new(elapsed: Duration, now: Duration) -> Self {
        Self {
            elapsed,
            last_step: now,
        }
    }

    pub fn advance(&mut self, now: Duration, was_held: bool) {
        if !was_held {
            self.elapsed += now.saturating_sub(self.last_step);
        }
        self.last_step = now;
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// When the clock will show `time`, if it is not held.
    pub fn reaches(&self, time: Duration) -> Duration {
        self.last_step + time.saturating_sub(self.elapsed)
    }
}

/// The time that the script runs, kept on the host since a stuck built-in reports nothing.
///
/// Busy time includes waiting for a crowded core, and OS CPU time includes
/// spin-waiting, so the smaller figure counts.
#[derive(Default)]
pub(super) struct CpuMeter {
    reported: Duration,
    busy_since: Option<Duration>,
    /// Busy time less OS CPU time, at the last measurement.
    excess: Duration,
}

impl CpuMeter {
    /// OS CPU time lags by up to a scheduler tick, so shorter runs go by busy time alone.
    const TICK: Duration = Duration::from_millis(10);
    /// The least time between two measurements.
    const STEP: Duration = Duration::from_millis(1);

    pub fn wake(&mut self, now: Duration) {
        self.busy_since.get_or_insert(now);
    }

    pub fn report(&mut self, busy: Duration, still_busy: bool, now: Duration) {
        let believable = busy.min(Duration::from_secs(u32::MAX.into()));
        self.reported = self.reported.max(believable);
        self.busy_since = still_busy.then_some(now);
    }

    pub fn stop(&mut self, now: Duration) {
        self.report(self.busy(now), false, now);
    }

    fn busy(&self, now: Duration) -> Duration {
        self.reported + now.saturating_sub(self.busy_since.unwrap_or(now))
    }

    pub fn is_worth_measuring(&self, now: Duration) -> bool {
        self.busy(now) > Self::TICK
    }

    pub fn correct(&mut self, system: Option<Duration>, now: Duration) {
        if let Some(system) = system
            && self.is_worth_measuring(now)
        {
            self.excess = self.busy(now).saturating_sub(system);
        }
    }

    pub fn used(&self, now: Duration) -> Duration {
        self.busy(now).saturating_sub(self.excess)
    }

    /// When the script may have used more than `limit`, if it is running.
    pub fn may_pass(&self, limit: Duration) -> Option<Duration> {
        let left = (limit + self.excess + Self::STEP).saturating_sub(self.reported);
        self.busy_since.map(|since| since + left)
    }
}

/// The limits that a script's first line can lower.
#[derive(Clone, Copy)]
pub(super) struct Pragma {
    pub yield_after: Option<Duration>,
    pub output_chars: usize,
}

impl Pragma {
    const CHARS_PER_TOKEN: usize = 4;
    /// Room for the mark of a cut, with its id.
    const LEAST_CHARS: usize = 80;

    /// For a tool that is called at top level.
    pub fn none(limits: &Limits) -> Self {
        Self {
            yield_after: None,
            output_chars: limits.response_chars,
        }
    }

    /// A line that does not read as a pragma is a comment like any other.
    pub fn of(source: &str, limits: &Limits) -> Self {
        let asked = Self::read(source).unwrap_or_default();
        let number = |name| match asked[name].as_f64() {
            Some(number) if number >= 0.0 => number as u64,
            _ => u64::MAX,
        };
        let tokens = usize::try_from(number("max_output_tokens")).unwrap_or(usize::MAX);
        let chars = tokens.saturating_mul(Self::CHARS_PER_TOKEN);
        let yield_ms = limits.yield_ms.map(|ms| ms.min(number("yield_time_ms")));
        Self {
            yield_after: yield_ms.map(Duration::from_millis),
            output_chars: limits.output_chars.min(chars.max(Self::LEAST_CHARS)),
        }
    }

    fn read(source: &str) -> Option<Value> {
        let source = source.trim_start_matches('\u{feff}').trim_start();
        let mut lines = source.lines();
        if Fence::opening(source).is_some() {
            lines.next();
        }
        let first = lines.next()?;
        let comment = first.trim_start().strip_prefix("//")?;
        serde_json::from_str(comment.trim_start().strip_prefix("@exec:")?).ok()
    }
}
