//! Envoy gives a root one timer. For a policy with `wait`, this shares it between the ticks and the queues' alarms.

use std::time::Duration;

use proxy_wasm::hostcalls;
use tollgate_core::limit::Millis;
use tollgate_core::store::Uptime;

pub struct Timer {
    tick_period: Millis,
    next_tick: Uptime,
    /// What Envoy has been told, and when that makes it call next.
    period: Millis,
    rings_at: Uptime,
}

impl Timer {
    pub fn start(tick_period: Millis) -> Self {
        set_period(tick_period);
        Self {
            tick_period,
            next_tick: Uptime(tick_period),
            period: tick_period,
            rings_at: Uptime(tick_period),
        }
    }

    /// Takes Envoy's call. False if that was only for an alarm.
    pub fn ring(&mut self, now: Uptime) -> bool {
        let is_tick = self.rings_at >= self.next_tick || now >= self.next_tick;
        if is_tick {
            self.next_tick = now + self.tick_period;
        }
        self.rings_at = now + self.period;
        is_tick
    }

    /// Sees that Envoy calls at the next tick, or at `alarm` if that comes first.
    pub fn set(&mut self, alarm: Option<Uptime>, now: Uptime) {
        let wanted = alarm.map_or(self.next_tick, |alarm| alarm.min(self.next_tick));
        // One that is due already is left alone, or a busy worker would put it off again and again.
        if wanted != self.rings_at && self.rings_at > now {
            self.period = wanted.since(now).max(1);
            self.rings_at = now + self.period;
            set_period(self.period);
        }
    }
}

fn set_period(period: Millis) {
    let _ = hostcalls::set_tick_period(Duration::from_millis(period));
}
