//! The rule chain: which stashes take a message, and whether it is accepted.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;

use crate::error::{Result, bail, error, quoted};
use crate::message::Verdict;
use crate::{topic, words};

words!(Action, "rule's action": Continue = "continue", Accept = "accept", Deny = "deny");
words!(When, "final verdict": Accepted = "accepted", Denied = "denied");

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub topic: String,
    pub stash: Option<String>,
    pub action: Action,
    pub priority: i64,
    pub when: Option<When>,
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub source_ip: Option<String>,
    pub enabled: bool,
}

/// What a broker knows of a publisher.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    pub client_id: Option<&'a str>,
    pub username: Option<&'a str>,
    pub ip: Option<IpAddr>,
}

pub fn check_stash_name(name: &str) -> Result<()> {
    // Archives put the name, escaped, into one folder name.
    if name.trim().is_empty() || name.len() > 80 || name.chars().any(char::is_control) {
        bail!(
            InvalidInput,
            "invalid stash name {}: use 1 to 80 bytes and no control characters",
            quoted(name)
        );
    }
    Ok(())
}

impl Rule {
    pub fn check(&self) -> Result<()> {
        topic::check_filter(&self.topic)?;
        if self.topic.starts_with("$share/") {
            bail!(InvalidInput, "{} names a share group; use Client(share=...) instead", quoted(&self.topic));
        }
        if self.when.is_some() && (self.stash.is_none() || self.action != Action::Continue) {
            bail!(
                InvalidInput,
                "a rule with `when` only stashes: it needs a stash, and cannot accept or deny"
            );
        }
        self.stash.as_deref().map(check_stash_name).transpose()?;
        self.network().map(drop)
    }

    pub fn tests_publisher(&self) -> bool {
        self.client_id.is_some() || self.username.is_some() || self.source_ip.is_some()
    }

    fn network(&self) -> Result<Option<IpNet>> {
        let parse = |text: &str| {
            let address = text.parse::<IpAddr>().map(|address| IpNet::from(address.to_canonical()));
            address.or_else(|_| text.parse()).map_err(|_| {
                error!(
                    InvalidInput,
                    "source_ip {} is neither an address nor a network like 10.0.0.0/8",
                    quoted(text)
                )
            })
        };
        self.source_ip.as_deref().map(parse).transpose()
    }
}

struct CompiledRule {
    rule: Rule,
    network: Option<IpNet>,
    stash: Option<usize>,
}

/// The rules on one filter, split so that those for other publishers are never looked at.
#[derive(Default)]
struct Bucket {
    anyone: Vec<usize>,
    by_client_id: HashMap<String, Vec<usize>>,
    by_username: HashMap<String, Vec<usize>>,
}

/// A trie over topic levels, which keeps the cost per message flat as rules are added.
/// Nodes refer to each other by index, so that no topic is deep enough to overflow the stack.
#[derive(Default)]
struct Node {
    children: HashMap<String, usize>,
    any_level: Option<usize>,
    here: Bucket,
    below: Bucket,
}

pub struct Chain {
    rules: Vec<CompiledRule>,
    nodes: Vec<Node>,
    /// The stashes that the rules name. `Decision::stashes` indexes this.
    pub stashes: Vec<String>,
}

/// The outcome for one message. Reused, so that deciding allocates nothing.
#[derive(Default)]
pub struct Decision {
    pub verdict: Verdict,
    pub stashes: Vec<usize>,
    matched: Vec<usize>,
    branches: Vec<(usize, usize)>,
}

impl Chain {
    pub fn new(mut rules: Vec<Rule>) -> Result<Self> {
        rules.iter().try_for_each(Rule::check)?;
        rules.retain(|rule| rule.enabled);
        rules.sort_by_key(|rule| rule.priority);
        let mut chain = Self { rules: Vec::new(), nodes: vec![Node::default()], stashes: Vec::new() };
        for (index, rule) in rules.into_iter().enumerate() {
            let bucket = chain.bucket(&rule.topic);
            match (&rule.client_id, &rule.username) {
                (Some(id), _) => bucket.by_client_id.entry(id.clone()).or_default().push(index),
                (_, Some(name)) => bucket.by_username.entry(name.clone()).or_default().push(index),
                _ => bucket.anyone.push(index),
            }
            let stash = rule.stash.as_ref().map(|name| {
                chain.stashes.iter().position(|known| known == name).unwrap_or_else(|| {
                    chain.stashes.push(name.clone());
                    chain.stashes.len() - 1
                })
            });
            chain.rules.push(CompiledRule { network: rule.network()?, stash, rule });
        }
        Ok(chain)
    }

    fn bucket(&mut self, filter: &str) -> &mut Bucket {
        let mut at = 0;
        for level in filter.split('/') {
            let new = self.nodes.len();
            at = match level {
                "#" => return &mut self.nodes[at].below,
                "+" => *self.nodes[at].any_level.get_or_insert(new),
                _ => *self.nodes[at].children.entry(level.to_owned()).or_insert(new),
            };
            if at == new {
                self.nodes.push(Node::default());
            }
        }
        &mut self.nodes[at].here
    }

    /// What a client must subscribe to.
    pub fn filters(&self) -> BTreeSet<String> {
        topic::without_redundant(
            self.rules
                .iter()
                .filter(|compiled| compiled.stash.is_some())
                .map(|compiled| compiled.rule.topic.as_str()),
        )
    }

    pub fn decide(&self, topic: &str, origin: Origin, decision: &mut Decision) {
        if self.rules.is_empty() {
            decision.verdict = Verdict::Accept;
            return decision.stashes.clear();
        }
        self.find(topic, origin, decision);
        let Decision { verdict, stashes, matched, .. } = decision;
        matched.retain(|&index| {
            let CompiledRule { rule, network, .. } = &self.rules[index];
            rule.username.as_deref().is_none_or(|name| origin.username == Some(name))
                && network.is_none_or(|network| origin.ip.is_some_and(|ip| network.contains(&ip)))
        });
        matched.sort_unstable();
        let matching = || matched.iter().map(|&index| &self.rules[index]);
        let decisive = matching().position(|compiled| compiled.rule.action != Action::Continue);
        let denied = decisive.is_some_and(|at| self.rules[matched[at]].rule.action == Action::Deny);
        *verdict = if denied { Verdict::Deny } else { Verdict::Accept };
        stashes.clear();
        for (position, compiled) in matching().enumerate() {
            let applies = match compiled.rule.when {
                Some(when) => (when == When::Denied) == denied,
                None => decisive.is_none_or(|decisive| position <= decisive),
            };
            stashes.extend(compiled.stash.filter(|stash| applies && !stashes.contains(stash)));
        }
    }

    fn find(&self, topic: &str, origin: Origin, Decision { matched, branches, .. }: &mut Decision) {
        matched.clear();
        let mut take = |bucket: &Bucket| {
            matched.extend(&bucket.anyone);
            matched.extend(origin.client_id.and_then(|id| bucket.by_client_id.get(id)).into_iter().flatten());
            matched
                .extend(origin.username.and_then(|name| bucket.by_username.get(name)).into_iter().flatten());
        };
        branches.push((0, 0));
        while let Some((node, start)) = branches.pop() {
            let node = &self.nodes[node];
            let wildcards = start > 0 || !topic.starts_with('$');
            if wildcards {
                take(&node.below);
            }
            let Some(rest) = topic.get(start..) else {
                take(&node.here);
                continue;
            };
            let level = &rest[..rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len())];
            let next = start + level.len() + 1;
            branches.extend(node.children.get(level).map(|&child| (child, next)));
            branches.extend(node.any_level.filter(|_| wildcards).map(|child| (child, next)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(topic: &str, stash: Option<&str>, action: Action) -> Rule {
        Rule { topic: topic.into(), stash: stash.map(Into::into), action, enabled: true, ..Rule::default() }
    }

    fn decide(chain: &Chain, decision: &mut Decision, topic: &str, origin: Origin) -> (Verdict, Vec<String>) {
        chain.decide(topic, origin, decision);
        (decision.verdict, decision.stashes.iter().map(|&index| chain.stashes[index].clone()).collect())
    }

    #[test]
    fn the_first_decisive_rule_ends_the_chain_but_not_for_when_rules() {
        let chain = Chain::new(vec![
            rule("#", Some("all"), Action::Continue),
            rule("ok/+", None, Action::Accept),
            rule("#", Some("undecided"), Action::Deny),
            Rule { when: Some(When::Accepted), ..rule("#", Some("accepted"), Action::Continue) },
        ])
        .unwrap();
        let decision = &mut Decision::default();
        let mut decide = |topic| decide(&chain, decision, topic, Origin::default());
        assert_eq!(decide("ok/1"), (Verdict::Accept, vec!["all".into(), "accepted".into()]));
        assert_eq!(decide("ok"), (Verdict::Deny, vec!["all".into(), "undecided".into()]));
        assert_eq!(decide("$SYS/a"), (Verdict::Accept, vec![]));
    }

    #[test]
    fn every_publisher_condition_must_hold() {
        let chain = Chain::new(vec![Rule {
            client_id: Some("plc".into()),
            username: Some("ops".into()),
            source_ip: Some("10.0.0.0/8".into()),
            ..rule("#", None, Action::Deny)
        }])
        .unwrap();
        let plc = Origin { client_id: Some("plc"), username: Some("ops"), ip: "10.1.2.3".parse().ok() };
        let verdict = |origin| decide(&chain, &mut Decision::default(), "a", origin).0;
        assert_eq!(verdict(plc), Verdict::Deny);
        assert_eq!(verdict(Origin { client_id: Some("hmi"), ..plc }), Verdict::Accept);
        assert_eq!(verdict(Origin { username: None, ..plc }), Verdict::Accept);
        assert_eq!(verdict(Origin { ip: "11.0.0.1".parse().ok(), ..plc }), Verdict::Accept);
    }
}
