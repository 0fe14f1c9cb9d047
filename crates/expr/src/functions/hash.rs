//! Digests of text or bytes, in lower-case hexadecimal, and the partition of a key.

use brooklet_core::data::{Text, Value, hex, partition_of};
use compact_str::format_compact;
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::call::{Call, Outcome};
use super::declare::OnNull;
use super::{Function, Param};

const S: &[Param] = &[Param::text("s")];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("md5", S, digest::<Md5>)
        .doc("The MD5 digest.")
        .example(r#"md5("abc")"#, r#""900150983cd24fb0d6963f7d28e17f72""#),
    Function::scalar("sha1", S, digest::<Sha1>)
        .doc("The SHA-1 digest.")
        .example(r#"substring(sha1("abc"), 0, 16)"#, r#""a9993e364706816a""#),
    Function::scalar("sha256", S, digest::<Sha256>)
        .doc("The SHA-256 digest.")
        .example(r#"substring(sha256("abc"), 0, 16)"#, r#""ba7816bf8f01cfea""#),
    Function::scalar("sha384", S, digest::<Sha384>)
        .doc("The SHA-384 digest.")
        .example(r#"substring(sha384("abc"), 0, 16)"#, r#""cb00753f45a35e8b""#),
    Function::scalar("sha512", S, digest::<Sha512>)
        .doc("The SHA-512 digest.")
        .example(r#"substring(sha512("abc"), 0, 16)"#, r#""ddaf35a193617aba""#),
    Function::scalar("crc32", S, |call| Ok(format_compact!("{:x}", crc32fast::hash(&call.bytes(0))).into()))
        .doc("The IEEE checksum, without leading zeros.")
        .example(r#"crc32("abc")"#, r#""352441c2""#),
    Function::scalar("partition_of", &[Param::any("key"), Param::integer("n")], partition)
        .on_null(OnNull::Run)
        .doc("Which of `n` [partitions](scale-out.md) has the key: a number, counted from 0.")
        .example(r#"partition_of("foobar", 7)"#, "0"),
];

fn partition(call: &mut Call<'_>) -> Outcome {
    // A null key has a partition like any other, or no node would take its row.
    if call.get(1).is_null() {
        return Ok(Value::Null);
    }
    let count = u32::try_from(call.integer(1)?).ok().filter(|&count| count > 0);
    let count = count.ok_or_else(|| call.error("the number of partitions must be from 1 to 4294967295"))?;
    Ok(i64::from(partition_of(call.get(0), count)).into())
}

fn digest<D: Digest>(call: &mut Call<'_>) -> Outcome {
    Ok(Text::from(hex(&D::digest(call.bytes(0)))).into())
}
