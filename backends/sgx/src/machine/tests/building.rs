//! ECREATE, EADD, EEXTEND and EINIT.

use sgx_isa::AttributesFlags;

use super::*;

fn build(blueprint: &Blueprint, sigstruct: &Sigstruct) -> Result<Enclave, Error> {
    machine().build(blueprint, sigstruct, Base::Anywhere)
}

#[test]
fn the_measurement_covers_contents_places_and_permissions() {
    let original = blueprint(code!());
    let sigstruct = signature::unsigned(original.measure());
    assert!(build(&original, &sigstruct).is_ok());
    let changes: [fn(&mut Blueprint); 7] = [
        |it| it.size *= 2,
        |it| it.ssa_frame_pages = 2,
        |it| it.runs[2].measured = Some(b"Constant".to_vec()),
        |it| it.runs[2].offset += PAGE,
        |it| it.runs[2].flags |= SecinfoFlags::W,
        |it| it.runs[3].measured = None,
        |it| it.runs[8].length += PAGE,
    ];
    for change in changes {
        let mut changed = original.clone();
        change(&mut changed);
        assert_refused(build(&changed, &sigstruct), "another measurement");
    }
}

#[test]
fn an_altered_signature_is_refused() {
    let blueprint = blueprint(code!());
    let changes: [fn(&mut Sigstruct); 8] = [
        |it| it.signature[5] ^= 1,
        |it| it.modulus[5] ^= 1,
        |it| it.modulus = [0; 384],
        |it| it.q1[5] ^= 1,
        |it| it.q2[5] ^= 1,
        |it| it.date += 1,
        |it| it.isvsvn += 1,
        |it| it.attributes.flags -= AttributesFlags::DEBUG,
    ];
    for change in changes {
        let mut sigstruct = signature::unsigned(blueprint.measure());
        change(&mut sigstruct);
        assert_refused(build(&blueprint, &sigstruct), "the signature is not valid");
    }
}

#[test]
fn a_valid_signature_of_the_wrong_things_is_refused() {
    let refused = |change: fn(&mut Sigstruct), reason| {
        assert_refused(Tiny::build(&blueprint(code!()), change), reason);
    };
    refused(|it| it.header[0] = 7, "malformed");
    refused(|it| it.vendor = 1, "malformed");
    refused(|it| it.exponent = 65537, "malformed");
    refused(|it| it._reserved1[0] = 1, "malformed");
    refused(|it| it.attributes.flags |= AttributesFlags::INIT, "other attributes");
    refused(|it| it.attributes.xfrm = 1, "other attributes");
    refused(|it| it.attributes.flags -= AttributesFlags::MODE64BIT, "64-bit");
    refused(|it| it.attributes.flags |= AttributesFlags::PROVISIONKEY, "not granted");
    refused(|it| it.attributes.xfrm |= 1 << 40, "XFRM");
}

#[test]
fn a_bad_layout_is_refused() {
    let sigstruct = signature::unsigned([0; 32]);
    let refused = |change: fn(&mut Blueprint), reason| {
        let mut blueprint = blueprint(code!());
        change(&mut blueprint);
        assert_refused(build(&blueprint, &sigstruct), reason);
    };
    refused(|it| it.size += PAGE, "power of two");
    refused(|it| it.size = PAGE, "too small");
    refused(|it| it.size = 1 << 63, "too large");
    refused(|it| it.ssa_frame_pages = 0, "SSA frame is too small");
    refused(|it| it.runs[2].offset += 8, "not aligned");
    refused(|it| it.runs[2].length = 0, "empty");
    refused(|it| it.runs[0].length += PAGE, "overlap");
    refused(|it| it.runs[8].length = SIZE, "outside");
    refused(|it| it.runs[8].length = PAGE.wrapping_neg(), "outside");
    refused(|it| it.runs[2].measured = Some(vec![0; 4097]), "longer");
    refused(|it| it.runs[3].flags -= SecinfoFlags::R, "not readable");
    refused(|it| it.runs[3].flags = PageType::Va.into(), "SECINFO");
    refused(|it| it.runs[4].flags |= SecinfoFlags::R, "SECINFO");
    refused(|it| it.runs[4].measured.as_mut().unwrap()[100] = 1, "reserved");
}

#[test]
fn an_enclave_can_start_at_zero_if_it_leaves_the_first_pages_out() {
    let mut blueprint = blueprint(code!("mov rdi, r15", "mov rsi, [rsi]"));
    let sigstruct = signature::unsigned(blueprint.measure());
    let build = |blueprint: &_| machine().build(blueprint, &sigstruct, Base::Zero).map(Tiny);
    let tiny = build(&blueprint).unwrap();
    assert_eq!(exited(tiny.enter(&[1, READ_ONLY]))[..2], [0, u64::from_le_bytes(*b"constant")]);
    assert_eq!((tiny.fault(&[1, 8]), tiny.word(saved::MADDR)), (PF, 8));

    assert_refused(build(&blueprint), "cannot reserve");
    drop(tiny);
    assert!(build(&blueprint).is_ok());
    blueprint.runs[0].offset -= PAGE;
    assert_refused(build(&blueprint), "below 64 KiB");
}

#[test]
fn an_enclave_is_aligned_to_its_size() {
    assert_eq!(Tiny::new(code!()).0.base() % SIZE, 0);
}

#[test]
fn hardware_is_there_or_the_error_names_the_simulator() {
    let blueprint = blueprint(code!());
    let sigstruct = signature::unsigned(blueprint.measure());
    let built = Machine::Hardware.build(&blueprint, &sigstruct, Base::Anywhere);
    match Machine::Hardware.check() {
        Ok(()) => assert!(built.is_ok()),
        Err(error) => {
            assert!(error.to_string().contains("--backend sgx-sim"));
            assert_eq!(built.err().unwrap().to_string(), error.to_string());
        }
    }
}
