use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use redrive::stats::BreakerState;
use redrive::{Breaker, Failure, Queue, Rate, Schedule};

use crate::*;

redrive_testbed::on_every_store!(async:
    order_keys_hold_through_retries_and_several_workers,
    a_retry_holds_back_only_its_own_order_key,
    no_queue_starves,
    a_rate_holds_across_workers,
    a_breaker_rides_out_an_outage,
    bad_messages_do_not_hold_a_breaker_open,
    pause_resume_and_stop,
    a_tick_sends_one_message_however_many_workers_run,
    slow_handlers_are_not_hoarded_for,
);

async fn order_keys_hold_through_retries_and_several_workers(on: &TestStore) {
    let (client, runs) = (connect(on).await, Runs::default());
    client.send_all((0..600).map(|n| message(n).order_key((n % 20).to_string()))).await.unwrap();
    let flaky = |job: Job, ctx: &Context| fails_until(1 + job.0 % 3)(job, ctx);
    let work = async || {
        drain(
            connect(on)
                .await
                .worker()
                .retry(quickly(5))
                .handle(runs.handler(flaky).name("a"))
                .handle(runs.handler(flaky).name("b")),
        )
        .await
    };
    join_all([work(), work(), work()]).await;

    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for (job, run) in runs.jobs().into_iter().zip(runs.map(|ctx| (ctx.handler().to_owned(), ctx.attempt()))) {
        by_key.entry(job % 20).or_default().push((job, run));
    }
    assert_eq!(runs.len(), 2 * 1200);
    assert!(by_key.values().all(|runs| runs.is_sorted_by(|a, b| a < b)));
}

async fn a_retry_holds_back_only_its_own_order_key(on: &TestStore) {
    let (client, runs) = (connect(on).await, Runs::default());
    client
        .send_all(
            [(0, "stuck"), (1, "stuck"), (2, "dies"), (3, "dies"), (4, "fine")]
                .map(|(n, key)| message(n).order_key(key)),
        )
        .await
        .unwrap();
    let handler = runs.handler(|job, _| match job.0 {
        0 => Err(Failure::retry("busy").after(Duration::from_secs(3600))),
        2 => Err(Failure::permanent("no")),
        _ => Ok(()),
    });
    drain(client.worker().handle(handler).max_messages(4)).await;
    assert_eq!((BTreeSet::from_iter(runs.jobs()), counts(&client).await.waiting), ([0, 2, 3, 4].into(), 2));
}

async fn no_queue_starves(on: &TestStore) {
    let (client, runs) = (connect(on).await, Runs::default());
    client.send_all((0..400).map(|n| message(n).queue(["stuck", "full"][n as usize % 2]))).await.unwrap();
    let stuck = Handler::new(|_: Job| std::future::pending()).queue("stuck");
    let others =
        ["empty-1", "empty-2", "empty-3", "full"].map(|queue| runs.handler(fails_until(1)).queue(queue));
    let worker = others.into_iter().fold(client.worker().grace(ms(0)).handle(stuck), Worker::handle);
    assert_eq!(worker.run_until(until(async || runs.len() == 200)).await.unwrap().done, 200);

    let (runs, queues) = (Runs::default(), ["one", "other"]);
    client.send_all((0..20_000).map(|n| message(n).queue(queues[n as usize % 2]))).await.unwrap();
    drain(
        queues
            .map(|queue| runs.handler(fails_until(1)).queue(queue))
            .into_iter()
            .fold(client.worker(), Worker::handle),
    )
    .await;
    assert_eq!(BTreeSet::from_iter(runs.jobs()[..10_000].iter().map(|n| n % 2)), [0, 1].into());
}

async fn a_rate_holds_across_workers(on: &TestStore) {
    // The first, and the 20 ms that a worker may catch up on.
    const SAVED_UP: u64 = 2;
    let (client, runs) = (connect(on).await, Runs::default());
    client.send_all((0..150).map(message)).await.unwrap();
    let start = Instant::now();
    let work = async || {
        drain(
            connect(on)
                .await
                .worker()
                .queue(Queue::new("default").rate(Rate::per_second(50)))
                .handle(runs.handler(fails_until(1))),
        )
        .await
    };
    join_all([work(), work(), work()]).await;
    assert_eq!(runs.len(), 150);
    assert!(
        runs.times()
            .into_iter()
            .zip(0u64..)
            .all(|(time, before)| time - start >= ms(20 * before.saturating_sub(SAVED_UP)))
    );
}

async fn a_breaker_rides_out_an_outage(on: &TestStore) {
    let (client, runs) = (connect(on).await, Runs::default());
    client.send_all((0..10_000).map(message)).await.unwrap();
    let up_at = Instant::now() + Duration::from_secs(30);
    let handler = runs.handler(move |_, _| if Instant::now() < up_at { Err("down".into()) } else { Ok(()) });
    let worker = client
        .worker()
        .concurrency(256)
        .queue(Queue::new("default").breaker(Breaker::default()))
        .handle(handler);
    let (summary, ()) = tokio::join!(
        drain(worker),
        until(async || counts(&client).await.breaker == Some(BreakerState::Open))
    );
    assert!(summary.retried < 100 && summary.retried >= 20, "{summary:?}");
    assert_eq!((summary.done, summary.dead), (10_000, 0));
}

async fn bad_messages_do_not_hold_a_breaker_open(on: &TestStore) {
    let (client, runs) = (connect(on).await, Runs::default());
    client.send_all((0..400).map(|n| message(n).priority((n < 200).into()))).await.unwrap();
    let handler = runs
        .handler(|job, _| if job.0 < 200 { Err("bad".into()) } else { Ok(()) })
        .retry(Retry::fixed(Duration::from_secs(3600)));
    let worker = client
        .worker()
        .queue(Queue::new("default").breaker(Breaker::default().failures(5).cooldown(ms(20))))
        .handle(handler);
    assert_eq!(worker.run_until(until(async || counts(&client).await.done == 200)).await.unwrap().dead, 0);
}

async fn pause_resume_and_stop(on: &TestStore) {
    let (client, runs) = (connect(on).await, Runs::default());
    client.pause("default").await.unwrap();
    client.send_all([message(1), message(2).queue("other")]).await.unwrap();
    let work = |handlers: Vec<Handler>| {
        handlers.into_iter().fold(client.worker(), Worker::handle).run_until(std::future::pending::<()>())
    };
    let handler = runs.handler(fails_until(1));
    let operate = async {
        until(async || runs.len() == 1 && counts(&client).await.workers == 2).await;
        let counts = counts(&client).await;
        assert!(counts.paused && counts.ready == 1 && counts.handlers_differ);
        client.resume("default").await.unwrap();
        until(async || runs.jobs() == [2, 1]).await;
        assert_eq!(client.stop(Some("other")).await.unwrap(), 1);
        until(async || client.stats().await.unwrap().workers.len() == 1).await;
        assert_eq!(client.stop(None).await.unwrap(), 1);
    };
    let (first, second, ()) = tokio::join!(
        work(vec![handler.clone(), handler.clone().queue("other")]),
        work(vec![handler.name("renamed")]),
        operate
    );
    assert_eq!(
        (first.unwrap().done + second.unwrap().done, client.stats().await.unwrap().workers.len()),
        (2, 0)
    );
}

async fn a_tick_sends_one_message_however_many_workers_run(on: &TestStore) {
    let runs = Runs::default();
    let work = async || {
        let worker = connect(on)
            .await
            .worker()
            .schedule(Schedule::new("tick", "* * * * * *", Job(1)))
            .handle(runs.handler(fails_until(1)));
        worker.run_until(until(async || runs.len() >= 4)).await.unwrap()
    };
    join_all([work(), work(), work()]).await;
    assert_eq!(BTreeSet::from_iter(runs.map(|ctx| ctx.headers()["redrive-tick"].clone())).len(), runs.len());
    assert_eq!(runs.map(|ctx| ctx.message().source.clone().unwrap())[0], "schedule:tick");
}

async fn slow_handlers_are_not_hoarded_for(on: &TestStore) {
    let client = connect(on).await;
    client.send_all((0..6000).map(message)).await.unwrap();
    let turns_slow = |job: Job| async move {
        if job.0 >= 3000 {
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let only_its_slots =
        until(async || matches!(counts(&client).await, QueueStats { running: 4, done: 3000, .. }));
    client.worker().concurrency(4).grace(ms(0)).handle(turns_slow).run_until(only_its_slots).await.unwrap();
    assert_eq!(counts(&client).await.ready, 3000);
}
