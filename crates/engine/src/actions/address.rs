//! Which addresses an HTTP task may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

/// Clouds' metadata services outside the link-local ranges: Alibaba, Oracle, Azure, AWS and Google.
const METADATA: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Debug, Clone)]
pub struct AddressRule {
    pub own_listener: SocketAddr,
    pub allowed: Vec<Allowed>,
}

/// An exception to the rule: a host name, an address or a range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Allowed {
    Name(String),
    Range(IpNet),
}

impl FromStr for Allowed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(range) => Ok(Self::Range(range)),
            Err(_) if url::Host::parse(text).is_ok() => Ok(Self::Name(text.to_owned())),
            Err(_) => {
                Err("write a host name, an address or a range such as 10.0.0.0/8, with no port".to_owned())
            }
        }
    }
}

impl AddressRule {
    /// Judges one of the addresses that `host` resolved to.
    pub(super) fn judge(&self, host: &str, ip: IpAddr, is_own_port: bool) -> Result<(), String> {
        let ip = as_routed(ip);
        let is_link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        let is_allowed = |allowed: &Allowed| match allowed {
            Allowed::Name(name) => name.eq_ignore_ascii_case(host),
            Allowed::Range(range) => range.contains(&ip),
        };
        let what = if self.allowed.iter().any(is_allowed) {
            return Ok(());
        } else if is_link_local || METADATA.contains(&ip) {
            "a link-local or cloud metadata address"
        } else if is_own_port && self.is_listened_on(ip) {
            "this server's own address"
        } else {
            return Ok(());
        };
        Err(format!(
            "{host} is {what}, which HTTP tasks may not call; to permit it, serve with `--http-allow {host}`"
        ))
    }

    fn is_listened_on(&self, ip: IpAddr) -> bool {
        let own = self.own_listener.ip().to_canonical();
        // Only an address of this machine can be bound.
        ip.is_unspecified()
            || ip == own
            || (own.is_unspecified() && std::net::UdpSocket::bind((ip, 0)).is_ok())
    }
}

/// An IPv4 address can be dressed as IPv6: mapped, or behind a NAT64 gateway.
fn as_routed(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V6(ip) if ip.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(ip.to_bits() as u32).into()
        }
        _ => ip.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permits(allowed: &[&str], ip: &str, is_own_port: bool) -> bool {
        let allowed = allowed.iter().map(|entry| entry.parse().unwrap()).collect();
        let rule = AddressRule { own_listener: "127.0.0.1:8080".parse().unwrap(), allowed };
        rule.judge("host.example", ip.parse().unwrap(), is_own_port).is_ok()
    }

    #[test]
    fn metadata_and_link_local_addresses_are_refused_in_any_dress() {
        for ip in [
            "169.254.169.254",
            "::ffff:169.254.0.1",
            "64:ff9b::a9fe:a9fe",
            "fe80::1",
            "fd00:ec2::254",
            "100.100.100.200",
        ] {
            assert!(!permits(&[], ip, false), "{ip}");
        }
        for ip in ["127.0.0.1", "10.0.0.5", "192.0.2.1", "2001:db8::1"] {
            assert!(permits(&[], ip, false), "{ip}");
        }
    }

    #[test]
    fn the_own_port_is_refused_only_on_this_machine() {
        for ip in ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"] {
            assert!(!permits(&[], ip, true), "{ip}");
        }
        assert!(permits(&[], "10.0.0.5", true));
        let everywhere = AddressRule { own_listener: "0.0.0.0:8080".parse().unwrap(), allowed: Vec::new() };
        assert!(everywhere.judge("localhost", "127.0.0.1".parse().unwrap(), true).is_err());
    }

    #[test]
    fn the_allow_list_overrides_by_name_address_or_range() {
        for entry in ["HOST.example", "169.254.1.1", "169.254.0.0/16"] {
            assert!(permits(&[entry], "169.254.1.1", false), "{entry}");
        }
        assert!(!permits(&["other.example", "169.254.1.2"], "169.254.1.1", false));
        assert!("localhost:8080".parse::<Allowed>().is_err());
    }
}
