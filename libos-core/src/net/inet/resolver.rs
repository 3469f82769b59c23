//! Answers a guest's DNS queries for the host names in its rules.
//!
//! It stands in for any name server that the rules do not let the guest reach. No query leaves the
//! sandbox: the host looks up the rules' own names, and every other name does not exist.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use super::rules;
use crate::abi::{Errno, Result};
use crate::pal::NAME_LIFETIME;
use crate::policy::{Refusal, Usage};
use crate::process::Task;

pub const PORT: u16 = 53;
const HEADER: usize = 12;
/// So many fit in 512 bytes, with the longest name.
const MAX_ANSWERS: usize = 8;
const LIFETIME_SECONDS: u32 = NAME_LIFETIME.as_secs() as u32;

/// Types of record, in the Internet class.
const A: [u8; 4] = [0, 1, 0, 1];
const AAAA: [u8; 4] = [0, 28, 0, 1];

/// `RCODE`
#[derive(Clone, Copy)]
enum ResponseCode {
    Found = 0,
    Failed = 2,
    NoSuchName = 3,
}

pub fn stands_in_for(task: &Task, server: SocketAddr) -> bool {
    server.port() == PORT && task.kernel.config.policy.network.names().next().is_some()
}

/// The answer to `query`, unless it is malformed.
pub fn answer(task: &Task, query: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some(question) = Question::parse(query) else { return Ok(None) };
    if !task.kernel.config.policy.network.names().any(|name| name == question.name) {
        task.kernel.explain(|| Refusal::LookUp(question.name.clone()));
        return Ok(Some(question.reply(ResponseCode::NoSuchName, &[])));
    }
    match rules::resolve(task, &question.name) {
        Err(Errno::RESTART) => Err(Errno::RESTART),
        Ok(resolved) if !resolved.current.is_empty() => {
            Ok(Some(question.reply(ResponseCode::Found, &resolved.current)))
        }
        _ => Ok(Some(question.reply(ResponseCode::Failed, &[]))),
    }
}

/// Notes what a real name server has told a guest. Where [`answer`] could not have stood in for
/// it, the guest needs that `server`.
pub fn observe_reply(task: &Task, server: SocketAddr, reply: &[u8]) {
    if !task.kernel.config.learn || server.port() != PORT {
        return;
    }
    let Some((name, addresses)) = addresses_in(reply) else {
        return task.kernel.note(|| Some(Usage::Connect(server)));
    };
    for address in addresses {
        task.kernel.note(|| Some(Usage::Answer { server, name: name.clone(), address }));
    }
}

/// The name whose addresses were asked for, and those that `reply` gives.
fn addresses_in(reply: &[u8]) -> Option<(String, Vec<IpAddr>)> {
    let (&[id_high, id_low, 0x80..0x88, _, 0, 1, high, low, ..], body) =
        reply.split_first_chunk::<HEADER>()?
    else {
        return None;
    };
    let question =
        Question::read([id_high, id_low], body).filter(|it| [A, AAAA].contains(&it.kind))?;
    let mut rest = &body[question.section.len()..];
    let records = (0..u16::from_be_bytes([high, low])).map_while(|_| take_record(&mut rest));
    let addresses = records.filter_map(|(kind, data)| match kind {
        A => <[u8; 4]>::try_from(data).ok().map(IpAddr::from),
        AAAA => <[u8; 16]>::try_from(data).ok().map(IpAddr::from),
        _ => None,
    });
    Some((question.name, addresses.collect()))
}

/// The kind and the data of the first of `records`.
fn take_record<'a>(records: &mut &'a [u8]) -> Option<([u8; 4], &'a [u8])> {
    while let [length @ 1..64, after @ ..] = *records {
        *records = after.get((*length).into()..)?;
    }
    // A name ends with an empty label, or with a pointer to the rest of it.
    let ([0, rest @ ..] | [0xc0..=0xff, _, rest @ ..]) = *records else { return None };
    let (&kind, rest) = rest.split_first_chunk()?;
    let (&[.., high, low], rest) = rest.split_first_chunk::<6>()?;
    let (data, rest) = rest.split_at_checked(u16::from_be_bytes([high, low]).into())?;
    *records = rest;
    Some((kind, data))
}

struct Question<'a> {
    id: [u8; 2],
    /// In lower case, with no final dot.
    name: String,
    kind: [u8; 4],
    /// The name and the kind, as they were sent.
    section: &'a [u8],
}

impl<'a> Question<'a> {
    /// Takes only a standard query, with one question.
    fn parse(query: &'a [u8]) -> Option<Self> {
        let (&[id_high, id_low, 0..8, _, 0, 1, ..], body) = query.split_first_chunk::<HEADER>()?
        else {
            return None;
        };
        Self::read([id_high, id_low], body)
    }

    fn read(id: [u8; 2], body: &'a [u8]) -> Option<Self> {
        let mut labels = Vec::new();
        let mut rest = body;
        while let [length @ 1..64, after @ ..] = rest {
            let (label, after) = after.split_at_checked((*length).into())?;
            labels.push(String::from_utf8_lossy(label).to_ascii_lowercase());
            rest = after;
        }
        let (&kind, rest) = rest.strip_prefix(&[0])?.split_first_chunk()?;
        let section = &body[..body.len() - rest.len()];
        Some(Self { id, name: labels.join("."), kind, section })
    }

    fn reply(&self, response_code: ResponseCode, addresses: &[IpAddr]) -> Vec<u8> {
        /// A response, to a query that wished for recursion, from a server that offers it.
        const FLAGS: u16 = 0x8180;
        /// A pointer to the name in the question.
        const SAME_NAME: [u8; 2] = [0xc0, HEADER as u8];
        let fitting = addresses.iter().filter_map(|address| match (address, self.kind) {
            (IpAddr::V4(address), A) => Some(address.octets().to_vec()),
            (IpAddr::V6(address), AAAA) => Some(address.octets().to_vec()),
            _ => None,
        });
        let answers: Vec<_> = fitting.take(MAX_ANSWERS).collect();
        let header =
            [FLAGS | response_code as u16, 1, answers.len() as u16, 0, 0].map(u16::to_be_bytes);
        let mut reply = [&self.id, header.as_flattened(), self.section].concat();
        for data in answers {
            let (lifetime, length) = (LIFETIME_SECONDS.to_be_bytes(), [0, data.len() as u8]);
            reply.extend([&SAME_NAME[..], &self.kind, &lifetime, &length, &data].concat());
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x02DB\x04test\0\0\x01\0\x01";

    #[test]
    fn a_reply_repeats_the_question_and_has_the_addresses_of_its_kind() {
        let question = Question::parse(QUERY).unwrap();
        assert_eq!(question.name, "db.test");
        let addresses = ["2001:db8::7".parse().unwrap(), "192.0.2.7".parse().unwrap()];
        let header = b"\x12\x34\x81\x80\0\x01\0\x01\0\0\0\0";
        let record = b"\xc0\x0c\0\x01\0\x01\0\0\0\x0a\0\x04\xc0\0\x02\x07";
        let expected = [header, &QUERY[HEADER..], record].concat();
        assert_eq!(question.reply(ResponseCode::Found, &addresses), expected);
    }

    #[test]
    fn the_addresses_in_a_reply_are_found_past_an_alias() {
        let header = b"\x12\x34\x81\x80\0\x01\0\x02\0\0\0\0";
        let alias = b"\xc0\x0c\0\x05\0\x01\0\0\0\x0a\0\x04\x01x\xc0\x0c";
        let address = b"\x01x\xc0\x0c\0\x01\0\x01\0\0\0\x0a\0\x04\xc0\0\x02\x07";
        let reply = [header, &QUERY[HEADER..], alias, address].concat();
        let found = |length| addresses_in(&reply[..length]).map(|(_, addresses)| addresses);
        assert_eq!(found(reply.len()).unwrap(), [IpAddr::from([192, 0, 2, 7])]);
        assert!((0..reply.len()).all(|length| found(length).unwrap_or_default().is_empty()));
    }

    #[test]
    fn a_query_that_is_cut_short_is_malformed() {
        assert!((0..QUERY.len()).all(|length| Question::parse(&QUERY[..length]).is_none()));
    }
}
