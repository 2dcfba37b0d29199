//! What ties a request to its handler. Each way to make a route states the rights that it needs.

use std::time::Instant;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, ready};
use zooka_types::ErrorCode;
use zooka_wire::messages::{FetchRequest, GroupId, ProduceRequest};
use zooka_wire::{Api, DecodeError, EncodeError, Message, Request};

use super::throttle::Throttled;
use super::{Context, Operation, Resource, Rights};
use crate::Broker;
use crate::net::Peer;

/// A decoded request takes many times its size in memory, so most get less room than Produce.
const MAX_PLAIN_BYTES: usize = 16 << 20;

/// For a request that brokers send, from someone who is not one.
const MAX_IMPOSTORS_BYTES: usize = 1 << 20;

/// The encoded response, and the milliseconds for which its sender is then throttled.
pub(crate) type Answer = BoxFuture<'static, Result<(Vec<u8>, i32), EncodeError>>;

pub(crate) enum Handler {
    Produce,
    Fetch,
    Plain(Box<dyn Fn(Context, Bytes) -> Result<Answer, DecodeError> + Send + Sync>),
}

/// Its handler serves every version of the request, and is never cancelled while the broker runs.
pub(crate) struct Route {
    pub api: Api,
    max_bytes: usize,
    /// About how many times its size a request takes while its handler runs, where that counts.
    pub swell: usize,
    is_between_brokers: bool,
    pub handler: Handler,
}

impl Route {
    fn new(api: Api, handler: Handler, swell: usize) -> Route {
        Route { api, max_bytes: MAX_PLAIN_BYTES, swell, is_between_brokers: false, handler }
    }

    /// Checks Write on each topic, and on the transactional id.
    pub(super) fn produce() -> Route {
        Route::new(ProduceRequest::API, Handler::Produce, 0).of_any_size()
    }

    /// Checks Read on each topic, or ClusterAction for a follower.
    pub(super) fn fetch() -> Route {
        Route::new(FetchRequest::API, Handler::Fetch, 0)
    }

    /// For a request that needs no right.
    pub(super) fn open<R: Request, F>(
        handle: impl Fn(Context, R) -> F + Send + Sync + 'static,
    ) -> Route
    where
        F: Future<Output = R::Response> + Send + 'static,
        R::Response: Throttled,
    {
        let handler = move |context: Context, body| {
            let (version, broker, began) =
                (context.version, context.broker.clone(), Instant::now());
            let owed = context.throttle_ms;
            let response = handle(context, R::decode(body, version)?);
            let answer: Answer = Box::pin(async move {
                let mut out = Vec::new();
                let mut response = response.await;
                let throttle_ms = response.throttle(owed);
                response.encode(&mut out, version)?;
                broker.metrics.served(R::API.key, began.elapsed());
                Ok((out, throttle_ms))
            });
            Ok(answer)
        };
        Route::new(R::API, Handler::Plain(Box::new(handler)), 16)
    }

    /// For a handler that checks rights itself, such as one for each topic. The build warns of a
    /// handler that leaves them unused.
    pub(super) fn checking<R: Request, F>(
        handle: impl Fn(Context, Rights, R) -> F + Send + Sync + 'static,
    ) -> Route
    where
        F: Future<Output = R::Response> + Send + 'static,
        R::Response: Throttled,
    {
        Route::open(move |cx: Context, request: R| {
            let rights = Rights::of(&cx.broker, &cx.peer, R::API);
            handle(cx, rights, request)
        })
    }

    /// Without the right on the cluster, `refuse` answers with the code that it is given.
    pub(super) fn on_cluster<R: Request, F>(
        operation: Operation,
        handle: impl Fn(Context, R) -> F + Send + Sync + 'static,
        refuse: fn(R, i16) -> R::Response,
    ) -> Route
    where
        F: Future<Output = R::Response> + Send + 'static,
        R::Response: Throttled,
    {
        let check = move |rights: &Rights, _: &R| rights.require(operation, Resource::Cluster);
        let route = Route::guarded(check, handle, refuse);
        if operation == Operation::ClusterAction { route.between_brokers() } else { route }
    }

    /// For a member's request, which needs Read on its group.
    pub(super) fn on_group<R: Request, F>(
        group: fn(&R) -> &GroupId,
        handle: impl Fn(Context, R) -> F + Send + Sync + 'static,
        refuse: fn(R, i16) -> R::Response,
    ) -> Route
    where
        F: Future<Output = R::Response> + Send + 'static,
        R::Response: Throttled,
    {
        let check = move |rights: &Rights, request: &R| {
            rights.require(Operation::Read, Resource::Group(group(request)))
        };
        Route::guarded(check, handle, refuse)
    }

    /// For a request that is allowed or refused as a whole.
    pub(super) fn guarded<R: Request, F>(
        check: impl Fn(&Rights, &R) -> Result<(), ErrorCode> + Send + Sync + 'static,
        handle: impl Fn(Context, R) -> F + Send + Sync + 'static,
        refuse: fn(R, i16) -> R::Response,
    ) -> Route
    where
        F: Future<Output = R::Response> + Send + 'static,
        R::Response: Throttled,
    {
        Route::checking(move |cx, rights, request: R| match check(&rights, &request) {
            Ok(()) => Either::Left(handle(cx, request)),
            Err(error) => Either::Right(ready(refuse(request, error.code()))),
        })
    }

    /// For a request that grows with the cluster: only `socket.request.max.bytes` bounds it.
    pub(super) fn of_any_size(self) -> Route {
        Route { max_bytes: usize::MAX, ..self }
    }

    /// Runs of bytes do not grow by being decoded, and what a group keeps has its own limit.
    pub(super) fn swelling(self, swell: usize) -> Route {
        Route { swell, ..self }
    }

    /// With ClusterAction it is under no quota and waits for no memory. Without, it must be small.
    pub(super) fn between_brokers(self) -> Route {
        Route { is_between_brokers: true, ..self }
    }

    pub fn is_a_brokers(&self, broker: &Broker, peer: &Peer) -> bool {
        self.is_between_brokers
            && Rights::of(broker, peer, self.api)
                .allows(Operation::ClusterAction, Resource::Cluster)
    }

    pub fn max_bytes(&self, broker: &Broker, peer: &Peer) -> usize {
        let is_impostor = self.is_between_brokers && !self.is_a_brokers(broker, peer);
        if is_impostor { MAX_IMPOSTORS_BYTES } else { self.max_bytes }
    }
}
