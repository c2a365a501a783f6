//! Every worked timeline, through every kind of store.

use std::fmt::Debug;
use std::str::FromStr;

use sluicegate::{
    AnyLimiter, FixedWindow, Keyed, LeakyBucket, Limiter, ManualClock, SlidingCounter, SlidingLog,
    TokenBucket, Unkeyed,
};

use crate::fixtures::limiter;
use crate::model::Model;
use crate::timeline::{Case, cases};

fn replay<L: Limiter + FromStr<Err: Debug>>(case: &Case) {
    let (clock, limiter) = (ManualClock::new(), case.limiter.parse::<L>().unwrap());
    let keyed = Keyed::builder(limiter.clone()).clock(clock.clone()).build();
    let numbered = Keyed::builder(limiter.clone()).clock(clock.clone()).key::<u64>().build();
    let unkeyed = Unkeyed::builder(limiter).clock(clock.clone()).build();
    for row in &case.rows {
        clock.set(row.at);
        let (cost, request) = (row.cost, keyed.request("bob").cost(row.cost));
        let decisions = if row.charges {
            let alice = keyed.check_n("alice", cost);
            [alice, numbered.check_n(&7, cost), unkeyed.check_n(cost), request.check()]
        } else {
            let alice = keyed.peek_n("alice", cost);
            [alice, numbered.peek_n(&7, cost), unkeyed.peek_n(cost), request.peek()]
        };
        decisions.into_iter().for_each(|decision| case.assert_row(row, decision));
    }
}

#[test]
fn every_row_is_read() {
    let rows = include_str!("../timelines.txt").lines().filter(|line| !line.starts_with('#'));
    let read: usize = cases().iter().map(|case| case.rows.len()).sum();
    assert_eq!(read, rows.filter(|line| line.contains("->")).count());
    assert!(read > 200);
}

#[test]
fn any_limiter_gives_every_row() {
    cases().iter().for_each(replay::<AnyLimiter>);
}

#[test]
fn the_concrete_types_give_every_row() {
    for case in &cases() {
        match limiter(case.limiter).algorithm() {
            "fixed-window" => replay::<FixedWindow>(case),
            "sliding-log" => replay::<SlidingLog>(case),
            "sliding-counter" => replay::<SlidingCounter>(case),
            "token-bucket" => replay::<TokenBucket>(case),
            _ => replay::<LeakyBucket>(case),
        }
    }
}

#[test]
fn the_model_gives_every_row() {
    for case in cases() {
        let mut model = Model::new(limiter(case.limiter));
        for row in &case.rows {
            model.set_time(row.at);
            let got = if row.charges { model.check(row.cost).0 } else { model.peek(row.cost) };
            let expected = (row.outcome, row.remaining, row.reset_after);
            assert_eq!((got.outcome, got.remaining, got.reset_after), expected, "{row:?}");
        }
    }
}
