//! Builds the enclave image, which this crate embeds.

#[path = "../../native-pal/build/image.rs"]
mod image;

fn main() {
    image::embed("enclave", "ENCLAVE_IMAGE");
}
