//! What programs say first, built field by field and not from the product's own patterns.
#![allow(dead_code, reason = "the system tests use only some")]

use crate::frame::{Frame, SYN};

/// Sequence numbers wrap within the opening.
const FIRST_SEQ: u32 = u32::MAX - 9;

/// A SYN, then each piece in a segment of its own.
pub fn opening(like: &Frame, pieces: &[&[u8]]) -> Vec<Frame> {
    let mut frames =
        vec![Frame { flags: SYN, seq: FIRST_SEQ - 1, payload: Vec::new(), ..like.clone() }];
    let mut seq = FIRST_SEQ;
    for piece in pieces {
        frames.push(Frame { seq, payload: piece.to_vec(), ..like.clone() });
        seq = seq.wrapping_add(piece.len() as u32);
    }
    frames
}

/// For a socket that carries tensors, with its index.
pub fn nccl() -> Vec<u8> {
    [&0x564a_b9f2_fc4b_9d6c_u64.to_le_bytes()[..], &3_u32.to_le_bytes(), &[0]].concat()
}

pub fn gloo(opcode: u64, prefix: u64, length: u64) -> Vec<u8> {
    let total = 48 + if opcode == 1 { length } else { 0 };
    [total, opcode, prefix << 56 | 5 << 24, 0, length, 0].map(u64::to_le_bytes).concat()
}

pub fn mpi_message(tag: i32) -> Vec<u8> {
    let frame = [[0x41, 1, 0, 0], 18_u32.to_le_bytes()].concat();
    [&frame[..], &[0x41, 0, 0, 0], &1_u32.to_le_bytes(), &tag.to_le_bytes(), &[7, 0], &[9; 4]]
        .concat()
}

pub fn rpc_call(program: u32) -> Vec<u8> {
    [0x8000_0028, 0x1234_5678, 0, 2, program, 4, 0, 0, 0, 0, 0].map(u32::to_be_bytes).concat()
}

pub fn roce() -> Vec<u8> {
    [&[0x04, 0x40, 0xff, 0xff, 0, 0, 0, 0x11, 0x80, 0, 0, 1][..], &[5; 68]].concat()
}

/// `before` bytes of other extensions come ahead of the name.
pub fn tls_hello(name: &str, before: usize) -> Vec<u8> {
    let sized = |body: &[u8]| [&(body.len() as u16).to_be_bytes(), body].concat();
    let names = sized(&[&[0][..], &sized(name.as_bytes())].concat());
    let extensions =
        [&[0, 51][..], &sized(&vec![0; before]), &[0, 23, 0, 0], &[0, 0], &sized(&names)].concat();
    let ciphers = sized(&[0x13, 1, 0x13, 2]);
    let hello =
        [&[3, 3][..], &[0xab; 32], &[32], &[0xcd; 32], &ciphers, &[1, 0], &sized(&extensions)]
            .concat();
    [&[0x16, 3, 1][..], &sized(&[&[1, 0][..], &sized(&hello)].concat())].concat()
}

pub fn http(start: &str, headers: &[&str]) -> Vec<u8> {
    format!("{start} HTTP/1.1\r\n{}\r\n\r\n", headers.join("\r\n")).into()
}

/// The stack, and the first bytes of one of its connections.
pub fn greetings() -> Vec<(&'static str, Vec<u8>)> {
    let le = |value: u64| value.to_le_bytes().to_vec();
    vec![
        ("nccl", nccl()),
        ("nccl", [le(0x0280_0280_0280_0280), vec![1, 0, 0, 0]].concat()),
        ("gloo", gloo(2, 4, 1024)),
        ("gloo", [le(3), gloo(3, 7, 0)].concat()),
        ("tcpstore", [&[0][..], &0x3c85_f7ce_u32.to_le_bytes()].concat()),
        ("open-mpi", [&le(0x1_9abc_0001)[..], b"OPAL-TCP-BTL\0\x7f\x31\x02"].concat()),
        ("ucx", [le(0xcafe_babe_1234_5678), vec![32, 20, 0, 0, 0]].concat()),
        ("nfs", rpc_call(100_003)),
        ("lustre", [0xacce_7100_u32, 1, 5, 0x2_0000].map(u32::to_le_bytes).concat()),
        ("ceph", b"ceph v2\n\x10\0".into()),
        ("ceph", b"ceph v027".into()),
        ("nvme-tcp", [&[0, 0, 128, 0][..], &128_u32.to_le_bytes(), &[0; 120]].concat()),
        ("iscsi", [&[0x43, 0x87, 0, 0, 0, 0, 1, 0x20][..], &[0x40; 40]].concat()),
        ("beegfs", [le(48), le(0x4247_4653 << 32), le(3009)].concat()),
        ("hdfs", vec![0, 28, 0x50, 0x7a, 0x0a]),
        ("rsync", b"@RSYNCD: 32.0 md5\n".into()),
        ("s3", tls_hello("Weights.s3.eu-west-1.amazonaws.com", 40)),
        ("s3", http("GET /key", &["Accept: */*", "HOST: s3.amazonaws.com:80"])),
        ("s3", http("PUT /bucket/key", &["Host: 10.1.0.2:9000", "X-Amz-Date: 20260101T000000Z"])),
        ("s3", http("GET /b/k?X-Amz-Signature=0", &["Host: minio"])),
        ("gcs", tls_hello("storage.googleapis.com.", 0)),
        ("azure-storage", tls_hello("account.blob.core.windows.net", 0)),
        ("r2", tls_hello("0123.r2.cloudflarestorage.com", 0)),
        ("hugging-face", tls_hello("cas-server.xethub.hf.co", 0)),
        ("http-upload", http("PUT /model.pt", &["Host: files", "Content-Length: 123456789012345"])),
    ]
}
