use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Order::{Barrier, Concurrent, Exclusive};
use super::*;

fn admitted(scheduler: &mut Scheduler<()>, run: RunKey) -> Vec<usize> {
    std::iter::from_fn(|| scheduler.poll_admitted(run)).collect()
}

#[test]
fn a_failure_holds_a_barrier_until_the_script_has_reacted() {
    let mut scheduler = Scheduler::new();
    let run = scheduler.open(8, ());
    scheduler.handle_call(run, 0, 0, Concurrent);
    scheduler.handle_call(run, 1, 0, Barrier);
    assert_eq!(admitted(&mut scheduler, run), [0]);
    scheduler.handle_finish(run, 0, Finish::Failed);
    assert!(admitted(&mut scheduler, run).is_empty());
    scheduler.handle_reaction(run);
    assert_eq!(admitted(&mut scheduler, run), [1]);
}

#[test]
fn a_run_is_woken_when_another_releases_it() {
    let mut scheduler = Scheduler::new();
    let (first, second) = (scheduler.open(8, "first"), scheduler.open(8, "second"));
    scheduler.handle_call(first, 0, 0, Concurrent);
    scheduler.handle_call(second, 0, 0, Barrier);
    assert_eq!(
        (
            scheduler.poll_admitted(first),
            scheduler.poll_admitted(second)
        ),
        (Some(0), None)
    );
    assert_eq!(scheduler.poll_woken(first), None);
    scheduler.handle_finish(first, 0, Finish::Succeeded);
    assert_eq!(scheduler.poll_woken(first), Some(&"second"));
}

#[derive(Clone, Debug)]
enum Input {
    Call(u64, Order),
    Finish(usize, Finish),
    React,
    End,
}

struct Modelled {
    run: usize,
    group: u64,
    order: Order,
    starts: usize,
    ends: usize,
}

const CONCURRENCY: usize = 3;

fn input() -> impl Strategy<Value = (usize, Input)> {
    let order = prop_oneof![4 => Just(Concurrent), 2 => Just(Exclusive), 1 => Just(Barrier)];
    let finish = prop_oneof![30 => Just(Finish::Succeeded), 8 => Just(Finish::Failed), 1 => Just(Finish::Terminal)];
    let input = prop_oneof![
        30 => (0..3u64, order).prop_map(|(group, order)| Input::Call(group, order)),
        25 => (0..8usize, finish).prop_map(|(which, finish)| Input::Finish(which, finish)),
        10 => Just(Input::React),
        1 => Just(Input::End),
    ];
    (0..3usize, input)
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// The rules are restated naively, and the scheduler must admit exactly what they allow.
    #[test]
    fn nothing_overlaps_a_barrier_nothing_starts_after_an_ending_and_every_start_has_one_end(
        inputs in prop::collection::vec(input(), 1..150),
    ) {
        let mut scheduler = Scheduler::new();
        let keys = [(); 3].map(|()| scheduler.open(CONCURRENCY, ()));
        let (mut calls, mut ended, mut unreacted) = (Vec::<Modelled>::new(), [false; 3], [false; 3]);
        let draining = std::iter::repeat_n((0, Input::Finish(0, Finish::Succeeded)), inputs.len());
        for (run, input) in inputs.into_iter().chain((0..3).map(|run| (run, Input::React))).chain(draining) {
            match input {
                Input::Call(group, order) => {
                    scheduler.handle_call(keys[run], calls.len(), group, order);
                    calls.push(Modelled { run, group, order, starts: 0, ends: 0 });
                }
                Input::Finish(which, finish) => {
                    let running: Vec<_> = (0..calls.len()).filter(|&n| calls[n].starts > calls[n].ends).collect();
                    let Some(&call) = running.get(which % running.len().max(1)) else { continue };
                    scheduler.handle_finish(keys[calls[call].run], call, finish);
                    calls[call].ends += 1;
                    unreacted[calls[call].run] |= finish == Finish::Failed;
                    let was_cancelled = scheduler.ending(keys[calls[call].run]) == Some(&Ending::Cancelled);
ended = ended.map(|ended| ended || (finish == Finish::Terminal && !was_cancelled));
                }
                Input::React => {
                    scheduler.handle_reaction(keys[run]);
                    unreacted[run] = false;
                }
                Input::End => {
                    scheduler.handle_end(keys[run], Ending::Completed);
                    ended[run] = true;
                }
            }
            for run in 0..3 {
                prop_assert_eq!(scheduler.ending(keys[run]).is_some(), ended[run]);
                loop {
                    let is_open = |call: &Modelled| call.ends == 0 && (call.starts > 0 || !ended[call.run]);
                    let clash = |a: &Modelled, b: &Modelled| {
                        [a.order, b.order].contains(&Barrier) || (a.group == b.group && [a.order, b.order].contains(&Exclusive))
                    };
                    let running = calls.iter().filter(|call| call.run == run && call.starts > call.ends).count();
                    let expected = calls.iter().enumerate().position(|(n, call)| {
                        call.run == run && call.starts == 0 && !ended[run] && running < CONCURRENCY
                            && (call.order == Concurrent || !unreacted[run])
                            && !calls[..n].iter().any(|earlier| is_open(earlier) && clash(earlier, call))
                    });
                    prop_assert_eq!(scheduler.poll_admitted(keys[run]), expected);
                    let Some(call) = expected else { break };
                    calls[call].starts += 1;
                }
            }
        }
        for call in &calls {
            prop_assert!(call.starts == call.ends && (call.starts == 1 || (call.starts == 0 && ended[call.run])));
        }
    }
}
