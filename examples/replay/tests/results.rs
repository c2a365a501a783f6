use serde_json::json;

use super::{COLUMNS, CSV, LOG, each, json, replay};

#[test]
fn reports_what_each_algorithm_does() {
    assert_eq!(
        replay(LOG, &[]).unwrap().report,
        "6 requests from 2 clients, 0 lines skipped
2025-03-01T10:00:58Z to 2025-03-01T10:01:30Z, limited to 2/min a client

algorithm        allowed  denied  clients affected  peak  longest delay
fixed-window           5       1                 1     4              -
sliding-log            3       3                 1     2              -
sliding-counter        4       2                 1     3              -
token-bucket           4       2                 1     3              -
leaky-bucket           4       2                 1     2           29 s

Peak: the most that went ahead for one client in any span of one period.

Most-throttled clients, by requests denied
fixed-window             1  192.0.2.1
sliding-log              3  192.0.2.1
sliding-counter          2  192.0.2.1
token-bucket             2  192.0.2.1
leaky-bucket             2  192.0.2.1
"
    );
}

#[test]
fn json_has_the_same_results() {
    let report = json(LOG, &[]);
    assert_eq!((&report["requests"], &report["skipped"]), (&json!(6), &json!(0)));
    assert_eq!(each(&report, "allowed"), json!([5, 3, 4, 4, 4]));
    assert_eq!(
        report["results"][4],
        json!({
            "algorithm": "leaky-bucket", "allowed": 4, "denied": 2, "over_capacity": 0,
            "clients_affected": 1, "peak": 2, "longest_delay_seconds": 29.0,
            "most_throttled": [{"client": "192.0.2.1", "denied": 2}],
        })
    );
}

#[test]
fn csv_and_log_agree() {
    assert_eq!(json(CSV, COLUMNS), json(LOG, &[]));
}

#[test]
fn without_a_key_all_traffic_is_one_client() {
    let report = json(CSV, &[]);
    assert_eq!((&report["clients"], &report["results"][1]["allowed"]), (&json!(1), &json!(2)));
}

#[test]
fn costs_count_and_only_buckets_have_the_burst() {
    let csv = "time,cost\n1700000000,15\n1700000000,4\n1700000000,4\n";
    let report = json(csv, &["--cost", "cost", "--limit", "10/min", "--burst", "20"]);
    assert_eq!(each(&report, "over_capacity"), json!([1, 1, 1, 0, 0]));
    assert_eq!(each(&report, "peak"), json!([8, 8, 8, 19, 15]));
}

#[test]
fn requests_with_one_time_keep_the_order_of_the_file() {
    let csv = format!("time,cost\n1700000001,1\n1700000000,2\n{}", "1700000000,1\n".repeat(100));
    assert_eq!(each(&json(csv, &["--cost", "cost"]), "allowed"), json!([1, 1, 1, 1, 1]));
}

#[test]
fn a_span_of_one_period_leaves_out_its_start() {
    let peak =
        |later| json(format!("time\n1700000000\n{later}\n"), &[])["results"][1]["peak"].clone();
    assert_eq!((peak("1700000059.999999999"), peak("1700000060")), (json!(2), json!(1)));
}

#[test]
fn lists_the_most_throttled_first_and_ties_by_name() {
    let rows = ["d", "c", "c", "a", "a", "b", "b", "b"].map(|key| format!("1700000000,{key}\n"));
    let args = ["--key", "key", "--limit", "1/min", "--top", "2"];
    let result = &json(format!("time,key\n{}", rows.concat()), &args)["results"][0];
    assert_eq!(result["clients_affected"], 3);
    assert_eq!(
        result["most_throttled"],
        json!([{"client": "b", "denied": 2}, {"client": "a", "denied": 1}])
    );
}

#[test]
fn keys_that_differ_in_stray_bytes_are_different_clients() {
    assert_eq!(
        json(b"time,key\n1700000000,\xe9\n1700000000,\xe8\n", &["--key", "key"])["clients"],
        2
    );
}

#[test]
fn every_client_is_remembered_at_once() {
    let round: String = (0..10_000).map(|client| format!("1700000000,{client}\n")).collect();
    let report = json(format!("time,key\n{round}{round}"), &["--key", "key", "--limit", "1/d"]);
    assert_eq!(each(&report, "denied"), json!(vec![10_000; 5]));
}
