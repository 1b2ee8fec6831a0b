//! Fails with the fault that is named, at the given depth of calls, with the given value.

use std::error::Error;
use std::hint::black_box;

type Outcome = Result<(), Box<dyn Error>>;

fn call(left: usize, action: &dyn Fn() -> Outcome) -> Outcome {
    if left > 0 { black_box(call(left - 1, action)) } else { action() }
}

fn run(fault: &str, depth: usize, value: &str) -> Outcome {
    let none = black_box(None);
    match fault {
        "none-a" => none.unwrap(),
        "none-b" => none.unwrap(),
        "expect" => none.expect("the order has a total"),
        "file" => _ = std::fs::read(format!("/missing/{value}")).unwrap(),
        "number" => _ = value.parse::<u8>().unwrap(),
        "index" => Vec::new()[depth],
        "assert" => assert_eq!(value, "paid", "the order is not paid"),
        "lines-a" => panic!("the order is not valid\nemail is required\nSee the manual"),
        "lines-b" => panic!("the order is not valid\ntotal is negative\nSee the manual"),
        "thread-a" => std::thread::spawn(|| panic!("the bank is down")).join().unwrap(),
        "thread-b" => std::thread::spawn(|| panic!("the disk is full")).join().unwrap(),
        "return-a" => _ = std::fs::read(format!("/missing/{value}"))?,
        "return-b" => Err("the ledger is closed")?,
        "stack" => call(usize::MAX, &|| Ok(()))?,
        _ => _ = black_box(vec![1_u8; (1 << 60) + depth]),
    }
    Ok(())
}

fn main() -> Outcome {
    let args: Vec<String> = std::env::args().collect();
    let depth = args[2].parse()?;
    call(depth, &|| run(&args[1], depth, &args[3]))
}
