//! EREPORT and EGETKEY.

use aes::Aes128;
use cmac::{Cmac, Mac};
use rsa::BigUint;
use sgx_isa::{
    AttributesFlags, Enclu, ErrorCode, Keyname, Keypolicy, Keyrequest, Miscselect, Report,
    Targetinfo,
};

use super::*;
use crate::machine::{SIMULATED_CPUSVN, features, simulated_report_is_valid};

const INPUT: u64 = DATA;
const SECOND: u64 = DATA + 512;
const OUTPUT: u64 = DATA + 1024;

type Key = Result<[u8; 16], ErrorCode>;

/// It runs ENCLU with `rax`, `rbx`, `rcx` and `rdx` as given, and gives `rax` and the flags.
/// Each `edition` has another measurement.
fn enclave(edition: u8, change: impl FnOnce(&mut Sigstruct)) -> Tiny {
    Tiny::build(&edition_of(edition), change).unwrap()
}

fn edition_of(edition: u8) -> Blueprint {
    let mut blueprint = blueprint(code!(
        "mov rax, rdi",
        "mov rbx, rsi",
        "mov rcx, rdx",
        "mov rdx, r8",
        "stc",
        "enclu",
        "mov rdi, rax",
        "pushfq",
        "pop rsi",
    ));
    blueprint.runs[2].measured = Some(vec![edition]);
    blueprint
}

impl Tiny {
    fn enclu(&self, leaf: Enclu, offsets: [u64; 3]) -> Stop {
        let [rbx, rcx, rdx] = offsets.map(|offset| self.at(offset));
        self.enter(&[leaf as u64, rbx, rcx, rdx])
    }

    fn report(&self, target: &Targetinfo) -> Report {
        self.write(INPUT, target.as_ref());
        self.write(SECOND, &[0xda; 64]);
        exited(self.enclu(Enclu::EReport, [INPUT, SECOND, OUTPUT]));
        Report::try_copy_from(&self.read::<432>(OUTPUT)).unwrap()
    }

    fn own_report(&self) -> Report {
        self.report(&Targetinfo::default())
    }

    fn key(&self, request: &Keyrequest) -> Key {
        self.write(INPUT, request.as_ref());
        let [status, flags, ..] = exited(self.enclu(Enclu::EGetkey, [INPUT, OUTPUT, 0]));
        assert_eq!(flags & 0x8d5, if status == 0 { 0 } else { 0x40 });
        if status == 0 { Ok(self.read(OUTPUT)) } else { Err((status as u32).try_into().unwrap()) }
    }

    fn accepts(&self, report: &Report) -> bool {
        let keyname = Keyname::Report as u16;
        let key = self.key(&Keyrequest { keyname, keyid: report.keyid, ..Keyrequest::default() });
        let mac = Cmac::<Aes128>::new(&key.unwrap().into()).chain_update(report.mac_data());
        mac.verify_slice(&report.mac).is_ok()
    }

    fn seal_key(&self, keypolicy: Keypolicy, change: impl FnOnce(&mut Keyrequest)) -> Key {
        let mut request =
            Keyrequest { keyname: Keyname::Seal as u16, keypolicy, ..Keyrequest::default() };
        change(&mut request);
        self.key(&request)
    }
}

/// Signs with another modulus, and in no time: it is chosen to fit the signature.
fn by_a_stranger(mut sigstruct: Sigstruct) -> Sigstruct {
    let [old, n] = [sigstruct.signature, sigstruct.modulus].map(|it| BigUint::from_bytes_le(&it));
    let message = old.modpow(&3u8.into(), &n);
    let s = (BigUint::from(1u8) << 1024) - 1u8 - &message % 2u8;
    let n = &s * &s * &s - message;
    let (q1, q2) = (&s * &s / &n, &s * &s % &n * &s / &n);
    put_signature(&mut sigstruct, [n, s, q1, q2].map(|number| number.to_bytes_le()));
    sigstruct
}

#[test]
fn a_report_says_who_made_it() {
    let report = enclave(0, |it| (it.isvprodid, it.isvsvn) = (7, 9)).own_report();
    assert_eq!(report.mrenclave, edition_of(0).measure());
    assert_eq!(report.mrsigner, signature::mrsigner(&signature::unsigned([0; 32])));
    assert_eq!((report.isvprodid, report.isvsvn, report.reportdata), (7, 9, [0xda; 64]));
    let flags = AttributesFlags::INIT | AttributesFlags::DEBUG | AttributesFlags::MODE64BIT;
    assert_eq!(report.attributes.flags, flags);
    assert_eq!(report.cpusvn == SIMULATED_CPUSVN, machine() == Machine::Simulated);
}

#[test]
fn features_are_on_where_the_signature_leaves_the_choice() {
    let features = |xfrm_mask, miscmask| {
        let tiny = enclave(0, |it| (it.attributemask[1], it.miscmask) = (xfrm_mask, miscmask));
        let report = tiny.own_report();
        (report.attributes.xfrm, report.miscselect)
    };
    let xcr0 = features::xcr0().unwrap();
    assert_eq!(features(0, 0), (xcr0 & 0xe7, Miscselect::EXINFO));
    assert_eq!(features(!0, !0), (3, Miscselect::empty()));
    // AVX-512 comes whole and with AVX, or not at all.
    assert_eq!(features(0x20, !0).0, xcr0 & 7);
    assert_eq!(features(4, !0).0, 3);
}

#[test]
fn only_its_target_accepts_a_report() {
    let [sender, target, other] = [0, 1, 2].map(|edition| enclave(edition, |_| {}));
    let not_for_debugging = enclave(1, |it| it.attributes.flags -= AttributesFlags::DEBUG);
    let info = Targetinfo::from(target.own_report());
    let mut report = sender.report(&info);
    assert!(target.accepts(&report) && !other.accepts(&report));
    assert!(!not_for_debugging.accepts(&report));
    assert_eq!(simulated_report_is_valid(&report, &info), machine() == Machine::Simulated);
    assert!(!simulated_report_is_valid(&report, &other.own_report().into()));
    report.reportdata[0] ^= 1;
    assert!(!target.accepts(&report) && !simulated_report_is_valid(&report, &info));
}

#[test]
fn a_sealing_key_follows_its_policy() {
    let keys = |tiny: Tiny| {
        [Keypolicy::MRENCLAVE, Keypolicy::MRSIGNER].map(|it| tiny.seal_key(it, |_| {}).unwrap())
    };
    let first = keys(enclave(0, |_| {}));
    let agreement = |tiny| {
        let second = keys(tiny);
        [first[0] == second[0], first[1] == second[1]]
    };
    assert_ne!(first[0], first[1]);
    assert_eq!(agreement(enclave(0, |_| {})), [true, true]);
    assert_eq!(agreement(enclave(1, |_| {})), [false, true]);
    assert_eq!(agreement(enclave(0, |it| it.isvsvn = 5)), [true, true]);
    assert_eq!(agreement(enclave(0, |it| it.isvprodid = 5)), [false, false]);
    assert_eq!(
        agreement(enclave(0, |it| it.attributes.flags -= AttributesFlags::DEBUG)),
        [false; 2]
    );

    let sigstruct = by_a_stranger(signature::unsigned(edition_of(0).measure()));
    let strangers = machine().build(&edition_of(0), &sigstruct, Base::Anywhere).unwrap();
    assert_eq!(agreement(Tiny(strangers)), [true, false]);
}

#[test]
fn every_field_of_the_request_changes_a_sealing_key() {
    let tiny = enclave(0, |it| it.isvsvn = 1);
    let cpusvn = tiny.own_report().cpusvn;
    let changes: [&dyn Fn(&mut Keyrequest); 7] = [
        &|_| {},
        &|it| it.isvsvn = 1,
        &|it| it.cpusvn = cpusvn,
        &|it| it.keyid[31] = 1,
        &|it| it.attributemask[0] = 4,
        &|it| it.attributemask[1] = 1,
        &|it| it.miscmask = 1,
    ];
    let keys = changes.map(|change| tiny.seal_key(Keypolicy::MRSIGNER, change).unwrap());
    assert_eq!(std::collections::BTreeSet::from(keys).len(), keys.len());
}

#[test]
fn a_feature_counts_for_a_sealing_key_only_under_the_mask() {
    let [with, without] = [0, !0].map(|miscmask| enclave(0, |it| it.miscmask = miscmask));
    let key = |tiny: &Tiny, mask| tiny.seal_key(Keypolicy::MRENCLAVE, |it| it.miscmask = mask);
    assert_eq!(key(&with, 0), key(&without, 0));
    assert_ne!(key(&with, 1), key(&without, 1));
}

/// What was sealed under one version of the simulator must open under the next.
#[test]
fn simulated_keys_never_change() {
    let key = enclave(0, |_| {}).seal_key(Keypolicy::MRSIGNER, |_| {}).map(u128::from_be_bytes);
    assert_eq!(
        key == Ok(0xd3607bdf513d0373916067c2efb711e7),
        machine() == Machine::Simulated,
        "{key:x?}"
    );
}

#[test]
fn keys_of_the_future_and_of_intels_enclaves_are_refused() {
    let tiny = enclave(0, |it| it.isvsvn = 3);
    let refusal = |change: fn(&mut Keyrequest)| tiny.seal_key(Keypolicy::MRSIGNER, change).err();
    assert_eq!(refusal(|it| it.isvsvn = 3), None);
    assert_eq!(refusal(|it| it.isvsvn = 4), Some(ErrorCode::InvalidIsvsvn));
    assert_eq!(refusal(|it| it.cpusvn = [0xff; 16]), Some(ErrorCode::InvalidCpusvn));
    assert_eq!(refusal(|it| it.keyname = 0), Some(ErrorCode::InvalidAttribute));
    assert_eq!(refusal(|it| it.keyname = 1), Some(ErrorCode::InvalidAttribute));
    assert_eq!(refusal(|it| it.keyname = 5), Some(ErrorCode::InvalidKeyname));
}

#[test]
fn a_request_with_a_reserved_bit_is_a_protection_fault() {
    for byte in [3, 6, 511] {
        let tiny = enclave(0, |_| {});
        tiny.write(INPUT + byte, &[0x80]);
        assert_eq!(tiny.enclu(Enclu::EGetkey, [INPUT, OUTPUT, 0]), Stop::Faulted);
        assert_eq!(tiny.word(saved::EXITINFO), GP);
    }
}

#[test]
fn operands_must_be_aligned_inside_and_accessible() {
    for (leaf, operands, expected) in [
        (Enclu::EReport, [INPUT + 64, SECOND, OUTPUT], GP),
        (Enclu::EReport, [INPUT, SECOND + 64, OUTPUT], GP),
        (Enclu::EReport, [INPUT, SECOND, OUTPUT + 256], GP),
        (Enclu::EReport, [SIZE, SECOND, OUTPUT], GP),
        (Enclu::EReport, [INPUT, SIZE, OUTPUT], GP),
        (Enclu::EReport, [INPUT, SECOND, SIZE], GP),
        (Enclu::EReport, [NOT_ADDED, SECOND, OUTPUT], PF),
        (Enclu::EReport, [INPUT, TCS, OUTPUT], PF),
        (Enclu::EReport, [INPUT, SECOND, READ_ONLY], PF),
        (Enclu::EGetkey, [INPUT + 64, OUTPUT, 0], GP),
        (Enclu::EGetkey, [INPUT, OUTPUT + 8, 0], GP),
        (Enclu::EGetkey, [SIZE, OUTPUT, 0], GP),
        (Enclu::EGetkey, [INPUT, SIZE, 0], GP),
        (Enclu::EGetkey, [INPUT, CODE, 0], PF),
    ] {
        let tiny = enclave(0, |_| {});
        assert_eq!(tiny.enclu(leaf, operands), Stop::Faulted);
        assert_eq!(tiny.word(saved::EXITINFO), expected, "{leaf:?} {operands:x?}");
    }
}
