//! What one request has been charged, for as long as any of it can still be settled.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;

use super::config::Config;
use super::fields::Fields;
use super::meter::LimitAsk;
use super::rule::LimitRole;
use super::set::{Charges, SetAnswer, Settling};
use crate::Decision;

pub(super) struct Ledger {
    /// The rules under which the request began.
    pub config: Arc<Config>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lines: Vec<Line>,
    /// One for the layer's set of limits, and one for each check of a handler's.
    charges: Vec<Charges>,
    /// The headers of the handler's checks.
    fields: Vec<Fields>,
}

struct Line {
    place: usize,
    cost: u64,
    decision: Decision,
    /// Which of the charges has it, and where. `None` once it is settled.
    open: Option<(usize, usize)>,
    /// The cost to settle at, if nothing else settles it first.
    at_end: Option<u64>,
}

impl Ledger {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, state: Mutex::default() }
    }

    /// Adds one set of limits. A set that was denied has no charges.
    pub fn record(&self, entries: &[LimitAsk<'_>], answer: &mut SetAnswer, fields: Option<Fields>) {
        let (mut state, charges) = (self.state.lock(), answer.charges.take());
        let set = charges.is_some().then_some(state.charges.len());
        state.charges.extend(charges);
        state.fields.extend(fields);
        let each = entries.iter().zip(answer.each()).enumerate();
        state.lines.extend(each.map(|(index, (entry, decision))| Line {
            place: entry.place,
            cost: entry.cost,
            decision: *decision,
            open: set.map(|set| (set, index)),
            at_end: None,
        }));
    }

    /// Each limit's place, cost and decision.
    pub fn decisions(&self) -> Vec<(usize, u64, Decision)> {
        self.state.lock().lines.iter().map(|line| (line.place, line.cost, line.decision)).collect()
    }

    pub fn take_fields(&self) -> Vec<Fields> {
        std::mem::take(&mut self.state.lock().fields)
    }

    /// Settles each open line for which `actual` gives a cost.
    fn settle_where(&self, mut actual: impl FnMut(&Line) -> Option<u64>) -> Settling {
        let State { lines, charges, .. } = &mut *self.state.lock();
        let mut settling = Settling::default();
        for line in lines {
            if let Some(((set, index), actual)) = line.open.and_then(|at| Some((at, actual(line)?)))
            {
                line.open = None;
                charges[set].settle(index, actual, &mut settling);
            }
        }
        settling
    }

    fn is_rate_of(&self, line: &Line, name: &str) -> bool {
        let rule = &self.config.limits[line.place].rule;
        rule.role == LimitRole::Rate && rule.name == name
    }

    /// Settles the oldest open charge of the limit.
    pub fn settle(&self, name: &str, actual: u64) -> Settling {
        let mut actual = Some(actual);
        self.settle_where(|line| actual.take_if(|_| self.is_rate_of(line, name)))
    }

    pub fn settle_at_end(&self, name: &str, actual: u64) {
        let lines = &mut self.state.lock().lines;
        if let Some(line) = lines.iter_mut().find(|l| l.open.is_some() && self.is_rate_of(l, name))
        {
            line.at_end = Some(actual);
        }
    }

    pub fn may_refund(&self) -> bool {
        let refunds = |line: &Line| self.config.limits[line.place].rule.refund_if.is_some();
        self.state.lock().lines.iter().any(|line| line.open.is_some() && refunds(line))
    }

    pub fn refund(&self, status: StatusCode) -> Settling {
        self.settle_where(|line| self.config.limits[line.place].rule.refunds(status).then_some(0))
    }

    /// The response is over, so its permits go back, whoever still has a handle on it.
    pub fn end(&self) {
        let is_permit =
            |line: &Line| self.config.limits[line.place].rule.role == LimitRole::InFlight;
        self.settle_where(|line| is_permit(line).then_some(0));
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.settle_where(|line| line.at_end);
    }
}
