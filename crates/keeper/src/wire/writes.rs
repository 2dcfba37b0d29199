//! The requests that change the tree. The log holds them as the client sent them.

use std::cmp::Ordering;

use zooka_types::Timestamp;

use super::opcode::*;
use super::{next_part, put_end_of_parts, put_failed_part, put_part, put_stat};
use crate::codec::{Decoded, Put, Reader};
use crate::machine::{Caller, CreateMode, Machine, Op, Outcome, ZkError};

pub enum Write<'a> {
    One(i32, Op<'a>),
    /// The opcode of each operation says how to write its result.
    Multi(Vec<i32>, Vec<Op<'a>>),
}

impl<'a> Write<'a> {
    pub fn has_opcode(opcode: i32) -> bool {
        is_create(opcode) || matches!(opcode, DELETE | SET_DATA | SET_ACL | MULTI)
    }

    pub fn decode(opcode: i32, body: &'a [u8]) -> Result<Write<'a>, ZkError> {
        let input = &mut Reader(body);
        if opcode != MULTI {
            return Ok(Write::One(opcode, decode_op(opcode, input)?));
        }
        let (mut opcodes, mut ops) = (Vec::new(), Vec::new());
        while let Some(opcode) = next_part(input)? {
            if opcode == SET_ACL {
                return Err(ZkError::Marshalling);
            }
            opcodes.push(opcode);
            ops.push(decode_op(opcode, input).map_err(|_| ZkError::Marshalling)?);
        }
        Ok(Write::Multi(opcodes, ops))
    }

    pub fn ops(&self) -> &[Op<'a>] {
        match self {
            Write::One(_, op) => std::slice::from_ref(op),
            Write::Multi(_, ops) => ops,
        }
    }

    /// Carries the write out, and writes the reply's body.
    pub fn apply(
        &self,
        machine: &mut Machine,
        caller: &Caller,
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> Result<(), ZkError> {
        let (opcodes, ops) = match self {
            Write::One(opcode, op) => {
                put_outcome(out, *opcode, &machine.write(caller, op, now)?);
                return Ok(());
            }
            Write::Multi(opcodes, ops) => (opcodes, ops),
        };
        match machine.multi(caller, ops, now) {
            Ok(outcomes) => {
                for (&opcode, outcome) in opcodes.iter().zip(&outcomes) {
                    let with_stat = matches!(opcode, CREATE_CONTAINER | CREATE_TTL);
                    put_part(out, if with_stat { CREATE2 } else { opcode });
                    put_outcome(out, opcode, outcome);
                }
            }
            Err(failed) => (0..ops.len()).for_each(|index| match index.cmp(&failed.index) {
                Ordering::Less => put_failed_part(out, None),
                Ordering::Equal => put_failed_part(out, Some(failed.error)),
                Ordering::Greater => put_failed_part(out, Some(ZkError::NotTried)),
            }),
        }
        put_end_of_parts(out);
        Ok(())
    }
}

fn is_create(opcode: i32) -> bool {
    matches!(opcode, CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL)
}

fn decode_op<'a>(opcode: i32, input: &mut Reader<'a>) -> Result<Op<'a>, ZkError> {
    let path = input.text()?;
    Ok(match opcode {
        DELETE => Op::Delete { path, version: version(input)? },
        CHECK => Op::Check { path, version: version(input)? },
        SET_DATA => Op::SetData { path, data: input.nullable()?, version: version(input)? },
        SET_ACL => Op::SetAcl { path, acl: input.acl()?, version: version(input)? },
        _ if is_create(opcode) => {
            let (data, acl, flags) = (input.nullable()?, input.acl()?, input.i32()?);
            let ms = if opcode == CREATE_TTL { input.i64()? } else { -1 };
            let mode = match flags {
                5 | 6 => CreateMode::Ttl { ms },
                0 | 2 if ms < 0 => CreateMode::Persistent,
                1 | 3 if ms < 0 => CreateMode::Ephemeral,
                4 if ms < 0 => CreateMode::Container,
                _ => return Err(ZkError::BadArguments),
            };
            Op::Create { path, data, acl, mode, sequential: matches!(flags, 2 | 3 | 6) }
        }
        _ => return Err(ZkError::Marshalling),
    })
}

fn version(input: &mut Reader) -> Decoded<Option<i32>> {
    Ok(Some(input.i32()?).filter(|&version| version != -1))
}

fn put_outcome(out: &mut Vec<u8>, opcode: i32, outcome: &Outcome) {
    match outcome {
        Outcome::Created { path, stat } => {
            out.put_sized(path);
            if opcode != CREATE {
                put_stat(out, stat);
            }
        }
        Outcome::Changed(stat) => put_stat(out, stat),
        Outcome::Deleted | Outcome::Checked => {}
    }
}
