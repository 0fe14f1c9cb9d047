//! The requests that are used, each with its versions and its answer.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::error::BrokerError;

/// The library sets memory aside for as many items as an answer has bytes, so only a fetch may be long.
const MAX_ANSWER_BYTES: usize = 512 << 10;

/// A request to a broker.
pub trait Call: Encodable + Sync {
    type Answer: Send;

    const NAME: &'static str;
    const KEY: ApiKey;
    const VERSIONS: RangeInclusive<i16>;

    fn read(body: Bytes, version: i16) -> Result<Self::Answer, BrokerError>;

    fn max_answer_bytes(&self) -> usize {
        MAX_ANSWER_BYTES
    }

    /// How long the request lets the broker hold its answer back.
    fn wait(&self) -> Duration {
        Duration::ZERO
    }
}

pub fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

macro_rules! calls {
    ($($key:ident: $request:ty => $answer:ty, $versions:expr $(, waits $wait:ident)?;)*) => {$(
        impl Call for $request {
            type Answer = $answer;

            const NAME: &'static str = stringify!($key);
            const KEY: ApiKey = ApiKey::$key;
            const VERSIONS: RangeInclusive<i16> = $versions;

            fn read(mut body: Bytes, version: i16) -> Result<$answer, BrokerError> {
                <$answer>::decode(&mut body, version).map_err(BrokerError::malformed)
            }

            $(fn wait(&self) -> Duration {
                Duration::from_millis(self.$wait.unsigned_abs().into())
            })?
        }
    )*};
}

calls! {
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse, 0..=0;
    SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse, 1..=1;
    SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, 0..=1;
    Metadata: MetadataRequest => MetadataResponse, 4..=12;
    Produce: ProduceRequest => ProduceResponse, 3..=8, waits timeout_ms;
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse, 1..=3;
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse, 0..=2;
    JoinGroup: JoinGroupRequest => JoinGroupResponse, 2..=5, waits rebalance_timeout_ms;
    SyncGroup: SyncGroupRequest => SyncGroupResponse, 0..=3;
    Heartbeat: HeartbeatRequest => HeartbeatResponse, 0..=3;
    LeaveGroup: LeaveGroupRequest => LeaveGroupResponse, 0..=2;
    OffsetCommit: OffsetCommitRequest => OffsetCommitResponse, 2..=7;
    OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, 2..=5;
}
