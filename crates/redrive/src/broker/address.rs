//! A broker's URL. Kafka's lists several hosts, which no URL library reads.

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result, require};

pub(super) struct Address {
    pub(super) scheme: String,
    /// The user and password, still encoded.
    login: Option<String>,
    pub(super) hosts: String,
    /// With its first slash, still encoded.
    pub(super) path: String,
    pub(super) options: Vec<(String, String)>,
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, hosts) = authority.rsplit_once('@').unzip();
        let hosts = hosts.unwrap_or(authority);
        // Else the start of a password would be taken for the host, and shown.
        let has_port_or_none = |host: &str| {
            host.ends_with(']') || host.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok())
        };
        let pairs = || query.split('&').filter(|pair| !pair.is_empty());
        require!(
            hosts.split(',').all(has_port_or_none)
                && !path.contains('@')
                && !url.contains('#')
                && pairs().all(|pair| pair.split_once('=').is_some_and(|(name, _)| !name.contains('@'))),
            "the broker URL is not valid; write SCHEME://USER:PASSWORD@HOST:PORT/PATH?NAME=VALUE, and percent-encode any / ? # or @ within a part"
        );
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            login: login.map(Into::into),
            hosts: hosts.into(),
            path: path.into(),
            options: pairs()
                .filter_map(|pair| pair.split_once('='))
                .map(|(name, value)| (decode(name), decode(value)))
                .collect(),
        })
    }

    /// All of it that errors and logs may show.
    pub(super) fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.hosts)
    }

    /// The URL without its options. It may hold a password.
    pub(super) fn base(&self) -> String {
        let login = self.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default();
        format!("{}://{login}{}{}", self.scheme, self.hosts, self.path)
    }

    pub(super) fn login(&self) -> Option<(String, String)> {
        let login = self.login.as_deref()?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Some((decode(user), decode(password)))
    }

    pub(super) fn take(&mut self, option: &str) -> Option<String> {
        self.options.extract_if(.., |(name, _)| name == option).last().map(|(_, value)| value)
    }

    pub(super) fn take_number(&mut self, option: &str) -> Result<Option<u16>> {
        let invalid = || Error::Invalid(format!("the option {option} must be a number from 1 to 65535"));
        let parse = |text: String| text.parse().ok().filter(|number| *number > 0).ok_or_else(invalid);
        self.take(option).map(parse).transpose()
    }

    /// The content of the file that an option names.
    pub(super) fn take_file(&mut self, option: &str) -> Result<Option<Vec<u8>>> {
        let content = self.take(option).map(std::fs::read).transpose();
        content.map_err(|error| Error::Invalid(format!("cannot read the broker's {option}: {error}")))
    }

    /// Fails if an option has not been taken.
    pub(super) fn finish(&self, known: &str) -> Result<()> {
        require!(
            self.options.is_empty(),
            "the URL of {} has an option that is not known; the options are format, {known}",
            self.origin()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_several_hosts_and_encoded_parts() {
        let mut address = Address::parse(" Kafka://a%40b:p+%2F@one:1,[::1]:2/t?x=1&y=a+b%26&x=2\n").unwrap();
        assert_eq!(address.origin(), "kafka://one:1,[::1]:2");
        assert_eq!(address.login(), Some(("a@b".into(), "p+/".into())));
        assert_eq!([address.take("x").unwrap(), address.take("y").unwrap()], ["2", "a+b&"]);
        assert!(address.finish("").is_ok());
    }

    #[test]
    fn a_password_that_is_not_encoded_is_not_taken_for_a_host() {
        for password in ["12/secret", "12?secret", "12#secret", "secret?a=b", "12?secret@x=1"] {
            let error = Address::parse(&format!("amqp://app:{password}@host?queue=q")).err().unwrap();
            assert!(!error.to_string().contains("secret"));
        }
    }
}
