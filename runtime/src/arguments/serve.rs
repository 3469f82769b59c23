//! The options that `serve` has beyond those of `run`.

use std::num::NonZeroU32;

use clap::Args;
use clathra_manifest::quantity::{Period, Size};
use clathra_manifest::request::Request;
use clathra_manifest::values::ServiceAddress;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Serving")]
#[command(mut_arg("command", |it| {
    it.value_name("COMPONENT").help("A .wasm or .wat component or a bundle, and its arguments")
}))]
pub struct ServeOptions {
    #[arg(help = "Listen here, as in 127.0.0.1:8080 or [::]:80")]
    #[arg(long, value_name = "ADDR:PORT")]
    addr: Option<ServiceAddress>,
    /// Stop a request's instance after this long [default: 30s]
    #[arg(long, value_name = "TIME")]
    deadline: Option<Period>,
    /// Limit the memory of a request's instance [default: 128M, or a quarter of --memory if less]
    #[arg(long, value_name = "SIZE")]
    request_memory: Option<Size>,
    /// Run at most this many requests at once [default: 128]
    #[arg(long, value_name = "COUNT")]
    max_requests: Option<NonZeroU32>,
}

impl ServeOptions {
    pub fn add_to(self, request: &mut Request) {
        let service = request.service.get_or_insert_default();
        service.address = self.addr.map(|address| address.0).or(service.address);
        service.deadline = self.deadline.map(|period| period.0).or(service.deadline);
        service.request_memory = self.request_memory.map(|size| size.0).or(service.request_memory);
        service.max_requests = self.max_requests.map(NonZeroU32::get).or(service.max_requests);
    }
}
