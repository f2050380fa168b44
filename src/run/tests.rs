//! The rules, on machines that share a session and have no worker and no real time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::{Action, Archive, Context, Input, Machine, RunParts, Setup, Store};
use crate::call::CallStatus;
use crate::catalog::{Catalog, ToolScope, View};
use crate::checkpoint::format2::{RunStart, ScriptSource, VERSION};
use crate::ending::Ending;
use crate::event::EventKind;
use crate::limits::Limits;
use crate::output::{Output, ToolError};
use crate::protocol::{self, FromWorker, Idle, Usage};
use crate::scheduler::{Order, Scheduler};
use crate::tool::Tool;

const RUNS: usize = 3;
const CONCURRENCY: usize = 3;
/// Times are in ticks.
const TICK: Duration = Duration::from_millis(100);
const GRACE: u32 = 3;
const TIMEOUT: u32 = 4;

#[derive(Clone, Copy, Debug)]
struct Kind {
    group: u8,
    order: Order,
    has_timeout: bool,
}

impl Kind {
    fn name(self) -> String {
        format!("{:?}{}{}", self.order, self.group, self.has_timeout)
    }

    fn all() -> Vec<Self> {
        let orders = [Order::Concurrent, Order::Exclusive, Order::Barrier];
        let kinds = itertools::iproduct!(0..2, orders, [false, true]);
        kinds
            .map(|(group, order, has_timeout)| Self {
                group,
                order,
                has_timeout,
            })
            .collect()
    }

    fn tool(self) -> Tool {
        let tool = Tool::stepped(self.name(), "", json!({})).in_group(self.group.to_string());
        tool.with_traits(|traits| {
            traits.barrier = self.order == Order::Barrier;
            traits.exclusive = self.order == Order::Exclusive;
            traits.timeout = self.has_timeout.then_some(TICK * TIMEOUT);
        })
    }

    fn is_ordered(self) -> bool {
        self.order != Order::Concurrent
    }

    fn clashes(self, other: Self) -> bool {
        let orders = [self.order, other.order];
        orders.contains(&Order::Barrier)
            || (self.group == other.group && orders.contains(&Order::Exclusive))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ToolReply {
    Value,
    Terminal,
    Error,
    UnknownOutcome,
}

#[derive(Clone, Copy, Debug)]
enum TestInput {
    Call(Kind),
    /// One of the handlers that are at work returns.
    Return(usize, ToolReply),
    /// The script has reacted to all that it was sent.
    React,
    Exit,
    Cancel,
    Tick,
}

/// What a host can see of a call.
#[derive(Clone, Debug, Default, PartialEq)]
struct ObservedCall {
    starts: usize,
    is_signalled: bool,
    ends: Vec<CallStatus>,
}

/// The machines, and what their actions have shown.
struct Real {
    now: Duration,
    scheduler: Scheduler,
    store: Store,
    archive: Archive,
    machines: Vec<Machine>,
    events_sent: [usize; RUNS],
    /// By run and index.
    calls: BTreeMap<(usize, usize), ObservedCall>,
}

impl Real {
    fn new() -> Self {
        let limits = Limits {
            concurrency: CONCURRENCY,
            grace_ms: (TICK * GRACE).as_millis() as u64,
            ..Limits::default()
        };
        let catalog =
            Catalog::new(Kind::all().into_iter().map(Kind::tool).collect(), None).unwrap();
        let setup = Setup {
            limits: limits.into(),
            view: View {
                catalog: catalog.into(),
                scope: ToolScope::default(),
                own: None,
            },
            has_approval_hooks: false,
            is_for_a_person: false,
            has_response_hooks: false,
            is_stepped: true,
        };
        let mut real = Self {
            now: Duration::ZERO,
            scheduler: Scheduler::default(),
            store: Store::default(),
            archive: Archive::default(),
            machines: Vec::new(),
            events_sent: [0; RUNS],
            calls: BTreeMap::new(),
        };
        for run in 0..RUNS {
            let start = RunStart {
                version: VERSION,
                engine: String::new(),
                id: run.to_string().into(),
                parent_id: None,
                script: Some(ScriptSource {
                    source: Arc::default(),
                    inputs: Arc::default(),
                    seed: [0; 32],
                }),
                host_timers: false,
                host_approves_all: false,
                is_lenient: false,
                spare: BTreeMap::new(),
                retry: None,
            };
            let (machines, mut cx) = real.split();
            machines.push(Machine::new(
                &mut cx,
                setup.clone(),
                RunParts::new(start, &setup),
                Waker::noop().clone(),
            ));
        }
        real
    }

    fn split(&mut self) -> (&mut Vec<Machine>, Context<'_>) {
        let cx = Context {
            now: self.now,
            scheduler: &mut self.scheduler,
            store: &mut self.store,
            archive: &mut self.archive,
            is_listened: true,
        };
        (&mut self.machines, cx)
    }

    fn input(&mut self, run: usize, input: Input) {
        let (machines, mut cx) = self.split();
        machines[run].handle(&mut cx, input);
    }

    fn message(&mut self, run: usize, message: FromWorker) {
        let (machines, mut cx) = self.split();
        machines[run].handle_message(&mut cx, message);
    }

    fn tick(&mut self) {
        self.now += TICK;
        for run in 0..RUNS {
            if self.machines[run]
                .poll_timeout()
                .is_some_and(|time| time <= self.now)
            {
                self.input(run, Input::Timeout);
            }
        }
    }

    /// Twice over, since one run's actions can free another.
    fn take_actions(&mut self) {
        for run in (0..RUNS).chain(0..RUNS) {
            loop {
                let (machines, mut cx) = self.split();
                match machines[run].poll_action(&mut cx) {
                    None => break,
                    Some(Action::Dispatch { call, .. }) => self.seen(run, call).starts += 1,
                    Some(Action::Signal(call)) => self.seen(run, call).is_signalled = true,
                    Some(Action::SendEvent(_)) => self.events_sent[run] += 1,
                    Some(Action::Emit(EventKind::CallEnded(call))) => {
                        let index = crate::call::call_index(&run.to_string(), &call.id).unwrap();
                        self.seen(run, index).ends.push(call.status);
                    }
                    Some(_) => {}
                }
            }
        }
    }

    fn seen(&mut self, run: usize, call: usize) -> &mut ObservedCall {
        self.calls.entry((run, call)).or_default()
    }
}

struct ModelCall {
    run: usize,
    index: usize,
    kind: Kind,
    seen: ObservedCall,
    has_returned: bool,
    /// It waits, runs, or may still be running.
    has_place: bool,
    times_out_at: Option<u32>,
    signal_at: Option<u32>,
    dropped_at: Option<u32>,
}

impl ModelCall {
    fn is_running(&self) -> bool {
        self.seen.starts > 0 && self.has_place && !self.seen.is_signalled
    }

    fn signal(&mut self, now: u32) {
        self.seen.is_signalled = true;
        self.dropped_at = Some(now + GRACE);
    }

    fn end(&mut self, status: CallStatus) {
        if self.seen.ends.is_empty() {
            self.seen.ends.push(status);
        }
    }
}

/// The rules, restated naively.
#[derive(Default)]
struct Model {
    now: u32,
    /// In the order in which they were made.
    calls: Vec<ModelCall>,
    endings: [Option<Ending>; RUNS],
    has_unseen_failure: [bool; RUNS],
}

impl Model {
    fn end_run(&mut self, run: usize, ending: Ending, by_host: bool) {
        if self.endings[run].is_some() && !by_host {
            return;
        }
        self.endings[run].get_or_insert(ending);
        for call in self
            .calls
            .iter_mut()
            .filter(|call| call.run == run && call.has_place)
        {
            if call.seen.starts == 0 {
                call.end(CallStatus::NotStarted);
                call.has_place = false;
            } else if call.is_running() && call.kind.is_ordered() && !by_host {
                call.signal_at = Some(self.now + GRACE);
            } else if call.is_running() {
                call.signal(self.now);
            }
        }
    }

    fn returned(&mut self, position: usize, reply: ToolReply) {
        let call = &mut self.calls[position];
        call.has_returned = true;
        let run = call.run;
        if call.seen.is_signalled {
            call.end(CallStatus::Unknown);
            call.has_place &= call.kind.is_ordered() && reply == ToolReply::UnknownOutcome;
            return;
        }
        call.has_place = false;
        call.end(match reply {
            ToolReply::Value | ToolReply::Terminal => CallStatus::Done,
            ToolReply::Error => CallStatus::Failed,
            ToolReply::UnknownOutcome => CallStatus::Unknown,
        });
        self.has_unseen_failure[run] |=
            matches!(reply, ToolReply::Error | ToolReply::UnknownOutcome);
        if reply == ToolReply::Terminal && self.endings[run] != Some(Ending::Cancelled) {
            self.end_run(run, Ending::Terminated, false);
            for other in 0..RUNS {
                self.end_run(other, Ending::Cancelled, false);
            }
        }
    }

    fn tick(&mut self) {
        self.now += 1;
        let now = Some(self.now);
        for call in &mut self.calls {
            if call.is_running() && call.times_out_at == now {
                call.signal(self.now);
                call.end(CallStatus::Unknown);
                call.has_place = call.kind.is_ordered();
                self.has_unseen_failure[call.run] = true;
            } else if call.is_running() && call.signal_at == now {
                call.signal(self.now);
            } else if call.dropped_at == now {
                call.end(CallStatus::Unknown);
                call.has_place = false;
            }
        }
    }

    fn start_calls(&mut self) {
        for position in 0..self.calls.len() {
            let (earlier, call) = (&self.calls[..position], &self.calls[position]);
            let of_its_run = self.calls.iter().filter(|other| other.run == call.run);
            let under_way = of_its_run
                .filter(|other| other.has_place && other.seen.starts > 0)
                .count();
            let may_start = call.has_place
                && call.seen.starts == 0
                && under_way < CONCURRENCY
                && !(call.kind.is_ordered() && self.has_unseen_failure[call.run])
                && !earlier
                    .iter()
                    .any(|other| other.has_place && other.kind.clashes(call.kind));
            if may_start {
                let call = &mut self.calls[position];
                call.seen.starts = 1;
                call.times_out_at = call.kind.has_timeout.then_some(self.now + TIMEOUT);
            }
        }
    }
}

fn play(real: &mut Real, model: &mut Model, run: usize, step: TestInput) {
    match step {
        TestInput::Call(kind) => {
            real.message(
                run,
                FromWorker::Call {
                    tool: &kind.name(),
                    args: Ok("{}"),
                },
            );
            if model.endings[run].is_none() {
                model.calls.push(ModelCall {
                    run,
                    index: model.calls.iter().filter(|call| call.run == run).count(),
                    kind,
                    seen: ObservedCall::default(),
                    has_returned: false,
                    has_place: true,
                    times_out_at: None,
                    signal_at: None,
                    dropped_at: None,
                });
            }
        }
        TestInput::Return(which, reply) => {
            let is_at_work = |&position: &usize| {
                model.calls[position].seen.starts > 0 && !model.calls[position].has_returned
            };
            let at_work: Vec<usize> = (0..model.calls.len()).filter(is_at_work).collect();
            let Some(&position) = at_work.get(which % at_work.len().max(1)) else {
                return;
            };
            let response = match reply {
                ToolReply::Value => Ok(Output::new(1)),
                ToolReply::Terminal => Ok(Output::new(1).terminate_turn()),
                ToolReply::Error => Err(ToolError::from("no")),
                ToolReply::UnknownOutcome => Err(ToolError::from("no").with_unknown_outcome()),
            };
            let ModelCall {
                run, index: call, ..
            } = model.calls[position];
            real.input(run, Input::Returned { call, response });
            model.returned(position, reply);
        }
        TestInput::React => {
            let idle = Idle {
                events: real.events_sent[run],
                usage: Usage::default(),
            };
            real.message(run, FromWorker::Idle(idle));
            model.has_unseen_failure[run] = false;
        }
        TestInput::Exit => {
            real.message(
                run,
                FromWorker::Halt(protocol::Outcome::Completed, Usage::default()),
            );
            model.end_run(run, Ending::Completed, false);
        }
        TestInput::Cancel => {
            real.input(run, Input::Cancel);
            model.end_run(run, Ending::Cancelled, true);
        }
        TestInput::Tick => {
            real.tick();
            model.tick();
        }
    }
}

fn any_move() -> impl Strategy<Value = TestInput> {
    let order = prop_oneof![4 => Just(Order::Concurrent), 3 => Just(Order::Exclusive), 1 => Just(Order::Barrier)];
    let kind = (0..2u8, order, prop::bool::weighted(0.3));
    let reply = prop_oneof![
        30 => Just(ToolReply::Value),
        6 => Just(ToolReply::Error),
        6 => Just(ToolReply::UnknownOutcome),
        1 => Just(ToolReply::Terminal),
    ];
    prop_oneof![
        30 => kind.prop_map(|(group, order, has_timeout)| TestInput::Call(Kind { group, order, has_timeout })),
        22 => (0..8usize, reply).prop_map(|(which, reply)| TestInput::Return(which, reply)),
        12 => Just(TestInput::React),
        20 => Just(TestInput::Tick),
        1 => Just(TestInput::Exit),
        1 => Just(TestInput::Cancel),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn calls_start_stop_and_end_exactly_as_the_rules_say(moves in prop::collection::vec((0..RUNS, any_move()), 1..150)) {
        let (mut real, mut model) = (Real::new(), Model::default());
        let exits = (0..RUNS).map(|run| (run, TestInput::Exit));
        let both_graces = (0..2 * GRACE).map(|_| (0, TestInput::Tick));
        for (run, step) in moves.into_iter().chain(exits).chain(both_graces) {
            play(&mut real, &mut model, run, step);
            real.take_actions();
            model.start_calls();
            for call in &model.calls {
                prop_assert_eq!(&*real.seen(call.run, call.index), &call.seen, "call {} of run {}", call.index, call.run);
            }
            for (run, machine) in real.machines.iter().enumerate() {
                let mut calls = model.calls.iter().filter(|call| call.run == run);
                let is_over = model.endings[run].is_some() && calls.all(|call| call.seen.ends.len() == 1);
                prop_assert_eq!((machine.ending(), machine.is_over()), (model.endings[run].as_ref(), is_over));
            }
        }
        prop_assert!(real.machines.iter().all(Machine::is_finished));
    }
}
