//! The order of a session's calls, and how each of its runs ends.
//!
//! A state machine with no I/O and no clock: `handle_*` takes what happened, and `poll_*` says
//! what to do about it.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::ending::Ending;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunKey(u64);

/// Which other calls a call may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Concurrent,
    /// None of its group.
    Exclusive,
    /// None of the session.
    Barrier,
    /// Any: it neither waits nor is waited for.
    Apart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    Succeeded,
    Failed,
    /// It succeeded, and its result asks to terminate the turn.
    Terminal,
}

/// The sets that an unfinished call can be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Set {
    All,
    Barriers,
    Group(u64),
    Exclusives(u64),
}

#[derive(Clone, Copy, Debug)]
struct Ticket {
    call: usize,
    /// The call's place in the order of the whole session.
    place: u64,
    group: u64,
    order: Order,
}

impl Ticket {
    fn memberships(self) -> impl Iterator<Item = (Set, u64)> {
        let special = match self.order {
            Order::Concurrent | Order::Apart => None,
            Order::Exclusive => Some(Set::Exclusives(self.group)),
            Order::Barrier => Some(Set::Barriers),
        };
        let sets = [Set::All, Set::Group(self.group)]
            .into_iter()
            .filter(move |_| self.order != Order::Apart);
        sets.chain(special).map(move |set| (set, self.place))
    }

    /// Whether an earlier call that this one may not overlap is unfinished.
    fn is_held(self, unfinished: &BTreeSet<(Set, u64)>) -> bool {
        let earlier = |set| {
            unfinished
                .range((set, 0)..(set, self.place))
                .next()
                .is_some()
        };
        match self.order {
            Order::Concurrent => earlier(Set::Barriers) || earlier(Set::Exclusives(self.group)),
            Order::Exclusive => earlier(Set::Barriers) || earlier(Set::Group(self.group)),
            Order::Barrier => earlier(Set::All),
            Order::Apart => false,
        }
    }
}

#[derive(Debug)]
struct Run<W> {
    waker: W,
    concurrency: usize,
    /// Waiting calls by group. What holds the head of a lane holds the rest, so only heads matter.
    lanes: BTreeMap<u64, VecDeque<Ticket>>,
    admitted: BTreeMap<usize, Ticket>,
    /// A call failed, and the script has not yet had its chance to end the run over it.
    unreacted: bool,
    ending: Option<Ending>,
    /// It was cancelled because another run terminated the turn.
    superseded: bool,
}

/// `W` is whatever wakes the driver of a run.
#[derive(Debug)]
pub(crate) struct Scheduler<W> {
    runs: BTreeMap<RunKey, Run<W>>,
    unfinished: BTreeSet<(Set, u64)>,
    /// Runs with a call that waits for an earlier one.
    held: BTreeSet<RunKey>,
    woken: BTreeSet<RunKey>,
    counter: u64,
}

impl<W> Scheduler<W> {
    pub fn new() -> Self {
        let (held, woken) = Default::default();
        Self {
            runs: BTreeMap::new(),
            unfinished: BTreeSet::new(),
            held,
            woken,
            counter: 0,
        }
    }

    pub fn open(&mut self, concurrency: usize, waker: W) -> RunKey {
        self.counter += 1;
        let (lanes, admitted) = Default::default();
        let run = Run {
            waker,
            concurrency,
            lanes,
            admitted,
            unreacted: false,
            ending: None,
            superseded: false,
        };
        self.runs.insert(RunKey(self.counter), run);
        RunKey(self.counter)
    }

    /// Forgets a run, and whatever it still had under way.
    pub fn close(&mut self, key: RunKey) {
        self.handle_end(key, Ending::Cancelled);
        if let Some(run) = self.runs.remove(&key) {
            self.release(run.admitted.into_values());
        }
    }

    pub fn handle_call(&mut self, key: RunKey, call: usize, group: u64, order: Order) {
        let Some(run) = self.runs.get_mut(&key).filter(|run| run.ending.is_none()) else {
            return;
        };
        self.counter += 1;
        let ticket = Ticket {
            call,
            place: self.counter,
            group,
            order,
        };
        self.unfinished.extend(ticket.memberships());
        run.lanes.entry(group).or_default().push_back(ticket);
    }

    /// The next call of this run whose turn has come.
    pub fn poll_admitted(&mut self, key: RunKey) -> Option<usize> {
        let run = self
            .runs
            .get_mut(&key)
            .filter(|run| run.admitted.len() < run.concurrency)?;
        let heads = run.lanes.values().filter_map(|lane| lane.front().copied());
        let free = heads
            .filter(|ticket| ticket.order == Order::Concurrent || !run.unreacted)
            .filter(|ticket| !ticket.is_held(&self.unfinished));
        let Some(ticket) = free.min_by_key(|ticket| ticket.place) else {
            if run.lanes.values().any(|lane| !lane.is_empty()) {
                self.held.insert(key);
            }
            return None;
        };
        run.lanes.get_mut(&ticket.group)?.pop_front();
        run.admitted.insert(ticket.call, ticket);
        Some(ticket.call)
    }

    /// Whether an admitted call, now approved, may reach its tool.
    pub fn may_start(&self, key: RunKey, call: usize) -> bool {
        self.runs
            .get(&key)
            .is_some_and(|run| run.ending.is_none() && run.admitted.contains_key(&call))
    }

    pub fn handle_finish(&mut self, key: RunKey, call: usize, finish: Finish) {
        let Some(run) = self.runs.get_mut(&key) else {
            return;
        };
        run.unreacted |= finish == Finish::Failed;
        // A cancelled run's turn is over already, and the live runs may belong to the next.
        let ends_the_turn = finish == Finish::Terminal && run.ending != Some(Ending::Cancelled);
        let ticket = run.admitted.remove(&call);
        self.release(ticket);
        if ends_the_turn {
            self.handle_end(key, Ending::Terminated);
            let live = self
                .runs
                .iter_mut()
                .filter(|(_, other)| other.ending.is_none())
                .map(|(&other, run)| {
                    run.superseded = true;
                    other
                });
            for other in live.collect::<Vec<_>>() {
                self.handle_end(other, Ending::Cancelled);
            }
        }
    }

    /// The script has seen every failure so far, or has had long enough to.
    pub fn handle_reaction(&mut self, key: RunKey) {
        if let Some(run) = self.runs.get_mut(&key) {
            run.unreacted = false;
        }
    }

    /// The first ending stands. Waiting calls are dropped, and admitted ones keep their places.
    pub fn handle_end(&mut self, key: RunKey, ending: Ending) {
        let Some(run) = self.runs.get_mut(&key).filter(|run| run.ending.is_none()) else {
            return;
        };
        run.ending = Some(ending);
        let lanes = std::mem::take(&mut run.lanes);
        self.release(lanes.into_values().flatten());
        self.woken.insert(key);
    }

    pub fn ending(&self, key: RunKey) -> Option<&Ending> {
        self.runs.get(&key)?.ending.as_ref()
    }

    pub fn is_superseded(&self, key: RunKey) -> bool {
        self.runs.get(&key).is_some_and(|run| run.superseded)
    }

    /// The next run, other than `awake`, that has ended or may have a call to admit.
    pub fn poll_woken(&mut self, awake: RunKey) -> Option<&W> {
        std::iter::from_fn(|| self.woken.pop_first())
            .filter(|&key| key != awake)
            .find_map(|key| self.runs.get(&key).map(|run| &run.waker))
    }

    fn release(&mut self, tickets: impl IntoIterator<Item = Ticket>) {
        for membership in tickets.into_iter().flat_map(Ticket::memberships) {
            self.unfinished.remove(&membership);
            self.woken.append(&mut self.held);
        }
    }
}
