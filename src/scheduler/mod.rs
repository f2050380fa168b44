//! The order among the calls of a session's runs. It has no I/O and no clock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use crate::tool::Tool;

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

/// A call, as the scheduler knows it.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    /// Its index in its run.
    pub call: usize,
    pub group: u64,
    pub order: Order,
    /// With `args`, for telling another run what it waits for.
    pub tool: Tool,
    pub args: Arc<String>,
}

/// The sets that an unfinished call can be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Set {
    All,
    Barriers,
    Group(u64),
    Exclusives(u64),
}

#[derive(Debug)]
struct Ticket {
    claim: Claim,
    /// The call's place in the order of the whole session.
    place: u64,
}

impl Ticket {
    fn sets(&self) -> impl Iterator<Item = Set> + use<> {
        let (all, group) = (Some(Set::All), Some(Set::Group(self.claim.group)));
        let sets = match self.claim.order {
            Order::Concurrent => [all, group, None],
            Order::Exclusive => [all, group, Some(Set::Exclusives(self.claim.group))],
            Order::Barrier => [all, group, Some(Set::Barriers)],
            Order::Apart => [None; 3],
        };
        sets.into_iter().flatten()
    }

    /// The sets whose earlier calls this one may not overlap.
    fn awaited_sets(&self) -> impl Iterator<Item = Set> + use<> {
        let group = self.claim.group;
        let sets = match self.claim.order {
            Order::Concurrent => [Some(Set::Barriers), Some(Set::Exclusives(group))],
            Order::Exclusive => [Some(Set::Barriers), Some(Set::Group(group))],
            Order::Barrier => [Some(Set::All), None],
            Order::Apart => [None; 2],
        };
        sets.into_iter().flatten()
    }

    /// The place of an unfinished call that this one waits for.
    fn held_by(&self, unfinished: &BTreeSet<(Set, u64)>) -> Option<u64> {
        self.awaited_sets().find_map(|set| {
            let earliest = unfinished.range((set, 0)..(set, self.place)).next();
            earliest.map(|&(_, place)| place)
        })
    }
}

/// One run's calls.
#[derive(Debug)]
struct Queue {
    id: Arc<str>,
    waker: Waker,
    concurrency: usize,
    /// Waiting calls by group. What holds the head of a lane holds the rest, so only heads matter.
    lanes: BTreeMap<u64, VecDeque<Ticket>>,
    admitted: BTreeMap<usize, Ticket>,
    /// Another run has terminated the turn.
    is_superseded: bool,
    /// It has been put away, and only keeps the places of calls that its host has.
    has_left: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    runs: BTreeMap<RunKey, Queue>,
    unfinished: BTreeSet<(Set, u64)>,
    /// Runs with a call that waits for an earlier one.
    held: BTreeSet<RunKey>,
    counter: u64,
}

impl Scheduler {
    /// `waker` is woken when another run has changed what this one can do.
    pub fn open(&mut self, id: Arc<str>, concurrency: usize, waker: Waker) -> RunKey {
        self.counter += 1;
        let key = RunKey(self.counter);
        let queue = Queue {
            id,
            waker,
            concurrency,
            lanes: BTreeMap::new(),
            admitted: BTreeMap::new(),
            is_superseded: false,
            has_left: false,
        };
        self.runs.insert(key, queue);
        key
    }

    /// Forgets a run, and whatever it still had under way.
    pub fn close(&mut self, key: RunKey) {
        self.drop_waiting(key);
        if let Some(run) = self.runs.remove(&key) {
            self.held.remove(&key);
            self.give_up(key, run.admitted.into_values());
        }
    }

    /// Frees the places that a run kept when it was put away, now that it is restored as `key`.
    pub fn close_earlier_life(&mut self, key: RunKey) {
        let id = self.runs.get(&key).map(|run| &run.id);
        let mut others = self.runs.iter().filter(|(other, _)| **other != key);
        if let Some((&earlier, _)) = others.find(|(_, run)| run.has_left && Some(&run.id) == id) {
            self.close(earlier);
        }
    }

    pub fn note_left(&mut self, key: RunKey) {
        if let Some(run) = self.runs.get_mut(&key) {
            run.has_left = true;
        }
    }

    pub fn enqueue(&mut self, key: RunKey, claim: Claim) {
        let ticket = self.issue(claim);
        if let Some(run) = self.runs.get_mut(&key) {
            run.lanes
                .entry(ticket.claim.group)
                .or_default()
                .push_back(ticket);
        }
    }

    /// Gives a place to a call that was under way already when its run was restored.
    pub fn readmit(&mut self, key: RunKey, claim: Claim) {
        let ticket = self.issue(claim);
        if let Some(run) = self.runs.get_mut(&key) {
            run.admitted.insert(ticket.claim.call, ticket);
        }
    }

    fn issue(&mut self, claim: Claim) -> Ticket {
        self.counter += 1;
        let ticket = Ticket {
            claim,
            place: self.counter,
        };
        self.unfinished
            .extend(ticket.sets().map(|set| (set, ticket.place)));
        ticket
    }

    /// The earliest call of this run whose turn has come, among those that it is `willing` to start.
    pub fn poll_admitted(&mut self, key: RunKey, willing: impl Fn(usize) -> bool) -> Option<usize> {
        let run = self.runs.get_mut(&key)?;
        if run.admitted.len() >= run.concurrency {
            return None;
        }
        let heads = run.lanes.values().filter_map(VecDeque::front);
        let free = heads
            .filter(|head| willing(head.claim.call) && head.held_by(&self.unfinished).is_none());
        let Some(earliest) = free.min_by_key(|head| head.place) else {
            if run.lanes.values().any(|lane| !lane.is_empty()) {
                self.held.insert(key);
            }
            return None;
        };
        let Claim { call, group, .. } = earliest.claim;
        let ticket = run.lanes.get_mut(&group)?.pop_front()?;
        run.admitted.insert(call, ticket);
        Some(call)
    }

    /// Frees the place of a call that was admitted.
    pub fn release(&mut self, key: RunKey, call: usize) {
        let ticket = self
            .runs
            .get_mut(&key)
            .and_then(|run| run.admitted.remove(&call));
        self.give_up(key, ticket);
    }

    /// Frees the places of the calls that were never admitted.
    pub fn drop_waiting(&mut self, key: RunKey) {
        if let Some(run) = self.runs.get_mut(&key) {
            let lanes = std::mem::take(&mut run.lanes);
            self.give_up(key, lanes.into_values().flatten());
        }
    }

    /// Tells every other run that this one has terminated the turn.
    pub fn supersede_others(&mut self, key: RunKey) {
        for (_, run) in self.runs.iter_mut().filter(|(other, _)| **other != key) {
            run.is_superseded = true;
            run.waker.wake_by_ref();
        }
    }

    pub fn is_superseded(&self, key: RunKey) -> bool {
        self.runs.get(&key).is_some_and(|run| run.is_superseded)
    }

    /// A call of another run that holds up this one, with that run's id.
    pub fn blocker(&self, key: RunKey) -> Option<(&Arc<str>, &Claim)> {
        let heads = self
            .runs
            .get(&key)?
            .lanes
            .values()
            .filter_map(VecDeque::front);
        let places: Vec<u64> = heads
            .filter_map(|head| head.held_by(&self.unfinished))
            .collect();
        let mut others = self.runs.iter().filter(|(other, _)| **other != key);
        others.find_map(|(_, run)| {
            let mut tickets = run.admitted.values().chain(run.lanes.values().flatten());
            let ticket = tickets.find(|ticket| places.contains(&ticket.place))?;
            Some((&run.id, &ticket.claim))
        })
    }

    /// Whether a run waits for a call of the one with this id.
    #[cfg(feature = "mcp")]
    pub fn is_holding_up(&self, run: &str) -> bool {
        let mut blockers = self.runs.keys().filter_map(|&key| self.blocker(key));
        blockers.any(|(id, _)| **id == *run)
    }

    fn give_up(&mut self, key: RunKey, tickets: impl IntoIterator<Item = Ticket>) {
        for ticket in tickets {
            for set in ticket.sets() {
                self.unfinished.remove(&(set, ticket.place));
            }
            while let Some(held) = self.held.pop_first() {
                if held != key
                    && let Some(run) = self.runs.get(&held)
                {
                    run.waker.wake_by_ref();
                }
            }
        }
    }
}
