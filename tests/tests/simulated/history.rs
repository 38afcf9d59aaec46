//! The pool's history is durable and bounded.

use crate::bench::{Bench, MIRROR};

#[test]
fn it_keeps_the_first_and_latest_commands_through_a_storm_of_events_and_crashes() {
    const ENTRIES: usize = 1500;
    let mut bench = Bench::new(1, MIRROR);
    let mut allocated = Vec::new();
    for number in 0..3 * ENTRIES {
        let uid = (number < 2 * ENTRIES).then_some(7);
        bench.engine.record_history(uid, "host", &number.to_string()).unwrap();
        if (number + 1).is_multiple_of(ENTRIES / 3) {
            bench.engine.sync().unwrap();
            allocated.push(bench.engine.status().pool.raw_allocated_bytes);
            let before = bench.engine.history();
            bench.crash();
            assert_eq!(bench.engine.history(), before);
        }
    }
    let (commands, events): (Vec<_>, Vec<_>) =
        bench.engine.history().into_iter().partition(|entry| entry.uid == Some(7));
    assert_eq!(commands[0].text, "0");
    for (kept, end) in [(&commands[1..], 2 * ENTRIES), (&events[..], 3 * ENTRIES)] {
        assert!((200..400).contains(&kept.len()), "{} entries", kept.len());
        let numbers = kept.iter().map(|entry| entry.text.parse::<usize>().unwrap());
        assert!(numbers.eq(end - kept.len()..end));
    }
    assert!(allocated[8] < allocated[0] + (128 << 10), "{allocated:?}");
}
