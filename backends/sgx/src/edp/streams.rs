//! The enclave's streams: the standard three, and TCP as far as the policy allows.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use enclave_runner::stream_router::{AsyncListener, AsyncStream, OsStreamRouter, StreamRouter};
use libos_base::policy::network::{Hosts, Network};
use rustix::stdio;
use tokio::io::AsyncWrite;

type Opening<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

pub struct Router {
    rules: Arc<Network>,
    host: Box<dyn StreamRouter + Send + Sync>,
}

#[derive(Clone, Copy)]
enum Use {
    Connect,
    Listen,
}

impl Router {
    pub fn new(rules: Network) -> Self {
        Self { rules: Arc::new(rules), host: OsStreamRouter::new() }
    }

    async fn allowed(&self, purpose: Use, text: &str) -> io::Result<Vec<SocketAddr>> {
        let (rules, text) = (Arc::clone(&self.rules), text.to_owned());
        tokio::task::spawn_blocking(move || allowed(&rules, purpose, &text)).await?
    }
}

impl StreamRouter for Router {
    /// The runner's own input never ends, and its output may be lost at an exit.
    fn basic_streams(&self) -> Vec<Box<dyn AsyncStream>> {
        use tokio::io::{empty, join, stdin};
        vec![
            Box::new(join(stdin(), Output(stdio::stdin()))),
            Box::new(join(empty(), Output(stdio::stdout()))),
            Box::new(join(empty(), Output(stdio::stderr()))),
        ]
    }

    fn connect_stream<'a>(
        &'a self,
        text: &'a str,
        mut local: Option<&'a mut String>,
        mut peer: Option<&'a mut String>,
    ) -> Opening<'a, Box<dyn AsyncStream>> {
        Box::pin(async move {
            let mut failure = ErrorKind::PermissionDenied.into();
            for address in self.allowed(Use::Connect, text).await? {
                let (local, peer) = (local.as_deref_mut(), peer.as_deref_mut());
                match self.host.connect_stream(&address.to_string(), local, peer).await {
                    Ok(stream) => return Ok(stream),
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        })
    }

    fn bind_stream<'a>(
        &'a self,
        text: &'a str,
        mut local: Option<&'a mut String>,
    ) -> Opening<'a, Box<dyn AsyncListener>> {
        Box::pin(async move {
            let mut failure = ErrorKind::PermissionDenied.into();
            for address in self.allowed(Use::Listen, text).await? {
                match self.host.bind_stream(&address.to_string(), local.as_deref_mut()).await {
                    Ok(listener) => return Ok(listener),
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        })
    }
}

/// The addresses that `HOST:PORT` stands for and that the rules allow.
fn allowed(rules: &Network, purpose: Use, text: &str) -> io::Result<Vec<SocketAddr>> {
    let is_named = |name: &str, ip| {
        (name, 0).to_socket_addrs().is_ok_and(|mut all| all.any(|it| it.ip().to_canonical() == ip))
    };
    let mut addresses = resolve(rules, text)?;
    addresses.retain(|&address| match purpose {
        Use::Connect => rules.allows_connect(address, is_named),
        Use::Listen => rules.allows_listen(address, is_named),
    });
    Ok(addresses)
}

/// Looks up only the names that the rules cover, so that the enclave cannot word a query.
fn resolve(rules: &Network, text: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = text.parse() {
        return Ok(vec![address]);
    }
    let (name, port) = text.rsplit_once(':').ok_or(ErrorKind::InvalidInput)?;
    let port: u16 = port.parse().map_err(|_| ErrorKind::InvalidInput)?;
    let plain = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    if plain == "localhost" {
        let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        Ok(loopback.map(|ip| (ip, port).into()).into())
    } else if rules.names().any(|known| known == plain)
        || rules.connect.iter().any(|rule| rule.hosts == Hosts::Any)
    {
        Ok((name, port).to_socket_addrs()?.collect())
    } else {
        Ok(Vec::new())
    }
}

/// A stream whose writes are done when they return.
struct Output(BorrowedFd<'static>);

impl AsyncWrite for Output {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(rustix::io::retry_on_intr(|| rustix::io::write(self.0, bytes))?))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(purpose: Use, text: &str) -> io::Result<Vec<String>> {
        let rule = |text: &str| vec![text.parse().unwrap()];
        let rules = Network { listen: rule("127.0.0.1:80"), connect: rule("[::1]:8000-8100") };
        Ok(allowed(&rules, purpose, text)?.iter().map(SocketAddr::to_string).collect())
    }

    #[test]
    fn each_use_has_its_own_rules() {
        assert_eq!(granted(Use::Listen, "127.0.0.1:80").unwrap(), ["127.0.0.1:80"]);
        assert!(granted(Use::Connect, "127.0.0.1:80").unwrap().is_empty());
        assert!(granted(Use::Listen, "0.0.0.0:80").unwrap().is_empty());
    }

    #[test]
    fn a_name_gives_only_its_allowed_addresses() {
        assert_eq!(granted(Use::Connect, "LocalHost:8080").unwrap(), ["[::1]:8080"]);
        // The resolver would read this as 127.0.0.1, had it been asked.
        assert!(granted(Use::Listen, "127.1:80").unwrap().is_empty());
    }

    #[test]
    fn an_address_needs_a_port() {
        for text in ["", "localhost", "localhost:http", "127.0.0.1:65536"] {
            assert_eq!(granted(Use::Connect, text).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
