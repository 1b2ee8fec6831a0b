//! Sources and destinations. `suite` runs on every broker, and the rest are each one's own faults.

/// Makes a test of each `fn(&TestBroker)` on the constructors of [`TestBroker`] in brackets.
macro_rules! on_brokers {
    ([$($kind:ident),+] $tests:tt) => {
        $(on_brokers!(@kind $kind $tests);)+
    };
    (@kind $kind:ident [$($test:ident),+ $(,)?]) => {
        mod $kind {
            $(
                #[test]
                #[ignore = "needs a server: run scripts/test"]
                fn $test() {
                    super::$test(&crate::brokers::TestBroker::$kind());
                }
            )+
        }
    };
}

mod amqp;
mod bounds;
mod doctrine;
mod dsns;
mod failover;
mod kafka;
mod messenger;
mod odd_amqp;
mod redis;
mod rig;
mod serialized;
mod sqs;
mod suite;
mod urls;

use self::rig::*;
use crate::rig::*;
