//! The requests of transactions. TxnOffsetCommit is with those of groups.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_producers;
mod describe_transactions;
mod end_txn;
mod list_transactions;
mod produce;
mod write_txn_markers;

use zooka_transactions::{Answer, Change, Request, transactional_id};
use zooka_types::{ErrorCode, ProducerEpoch, ProducerId, Writer};
use zooka_wire::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, EndTxnRequest, EndTxnResponse,
};

pub(super) use self::produce::Admission;
use super::{Context, Operation, Resource, Rights, Route};
use crate::transactions::ask;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::guarded(
            |rights, request: &AddOffsetsToTxnRequest| {
                may_write(rights, &request.transactional_id)?;
                rights.require(Operation::Read, Resource::Group(&request.group_id))
            },
            add_offsets_to_txn::handle,
            |_, code| AddOffsetsToTxnResponse::default().with_error_code(code),
        ),
        Route::checking(add_partitions_to_txn::handle),
        Route::checking(describe_producers::handle),
        Route::checking(describe_transactions::handle),
        Route::guarded(
            |rights, request: &EndTxnRequest| may_write(rights, &request.transactional_id),
            end_txn::handle,
            |_, code| EndTxnResponse::default().with_error_code(code),
        ),
        Route::checking(list_transactions::handle),
        Route::checking(write_txn_markers::handle).between_brokers(),
    ]
}

fn may_write(rights: &Rights, transactional_id: &str) -> Result<(), ErrorCode> {
    rights.require(Operation::Write, Resource::TransactionalId(transactional_id))
}

pub(super) fn writer(id: zooka_wire::messages::ProducerId, epoch: i16) -> Writer {
    Writer { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) }
}

pub(super) async fn change(cx: &Context, id: &str, change: Change) -> Result<Answer, ErrorCode> {
    let first_to_know_fencing = if matches!(change, Change::Init { .. }) { 4 } else { 2 };
    match ask(&cx.broker, id, Request::Change(transactional_id(id)?, change)).await {
        Err(ErrorCode::ProducerFenced) if cx.version < first_to_know_fencing => {
            Err(ErrorCode::InvalidProducerEpoch)
        }
        answer => answer,
    }
}
