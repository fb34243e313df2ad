//! Runs the session against model brokers, on a virtual clock, with cuts and crashes. Each seed is one history.
//!
//! `SEEDS=1000000` runs more of them, and `SEED=123` replays one and prints its packets.

mod broker;
mod habits;
mod ledger;
mod recorder;
mod wire;
mod world;

use std::panic::catch_unwind;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

#[test]
fn no_history_loses_doubles_or_stalls() {
    let only = setting("SEED");
    let seeds = only.map_or(0..setting("SEEDS").unwrap_or(5000), |seed| seed..seed + 1);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let fails = |seed: &u64| catch_unwind(|| world::World::new(*seed, only.is_some()).run()).is_err();
    let failed = std::thread::scope(|scope| {
        let share = |thread| seeds.clone().skip(thread).step_by(threads);
        let runs: Vec<_> =
            (0..threads).map(share).map(|mut seeds| scope.spawn(move || seeds.find(fails))).collect();
        runs.into_iter().filter_map(|run| run.join().unwrap()).min()
    });
    if let Some(seed) = failed {
        panic!(
            "seed {seed} fails; replay it with SEED={seed} cargo test -p mqttstash-session --test simulation"
        );
    }
}

/// The rules change while a snapshot's step waits for its commit, and the process is killed after the SUBSCRIBE.
#[test]
fn a_filter_is_saved_before_it_is_subscribed() {
    world::World::new(578_799, false).run();
}
