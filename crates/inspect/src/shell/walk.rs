//! The commands that visit a whole subtree.

use std::collections::HashMap;
use std::io::Write;

use zooka_zk::plain::{Acl, Code, Session};

use super::Failure;
use super::print::refusal;
use crate::text::one_line;

const READS_AT_ONCE: usize = 1000;
const PREVIEW_CHARACTERS: usize = 100;

struct Subtree {
    /// Parents before their children.
    paths: Vec<String>,
    /// Where in `paths` each node's children lie.
    children: HashMap<usize, std::ops::Range<usize>>,
    /// Of the first node whose children are kept from us.
    refusal: Option<String>,
}

impl Subtree {
    /// Level by level, so that the reads are pipelined.
    async fn read(
        zk: &mut Session,
        top: &str,
        depth: usize,
        watch: bool,
    ) -> Result<Subtree, String> {
        zk.stat(top, watch).await.map_err(|code| refusal(code, top))?;
        let mut tree =
            Subtree { paths: vec![top.to_owned()], children: HashMap::new(), refusal: None };
        let mut level = 0..1;
        for _ in 0..depth {
            for start in level.clone().step_by(READS_AT_ONCE) {
                let batch = &tree.paths[start..level.end.min(start + READS_AT_ONCE)];
                let answers = zk.children_of_all(batch, watch).await;
                for (at, answer) in (start..).zip(answers.map_err(|code| refusal(code, top))?) {
                    let (parent, first) = (tree.paths[at].clone(), tree.paths.len());
                    match answer {
                        Ok((names, _)) if !names.is_empty() => {
                            let parent = parent.trim_end_matches('/');
                            tree.paths.extend(names.iter().map(|name| format!("{parent}/{name}")));
                            tree.children.insert(at, first..tree.paths.len());
                        }
                        Ok(_) | Err(Code::NO_NODE) => {}
                        Err(code) => _ = tree.refusal.get_or_insert(refusal(code, &parent)),
                    }
                }
            }
            level = level.end..tree.paths.len();
            if level.is_empty() {
                break;
            }
        }
        Ok(tree)
    }

    fn children_of(&self, at: usize) -> std::ops::Range<usize> {
        self.children.get(&at).cloned().unwrap_or_default()
    }

    fn finish(self) -> Result<(), Failure> {
        self.refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}

pub async fn paths(zk: &mut Session, top: &str) -> Result<Vec<String>, String> {
    let tree = Subtree::read(zk, top, usize::MAX, false).await?;
    tree.refusal.map_or(Ok(tree.paths), Err)
}

/// In ZooKeeper's order: all the children of a node, and then what is below each.
pub async fn list(
    zk: &mut Session,
    top: &str,
    watch: bool,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let tree = Subtree::read(zk, top, usize::MAX, watch).await?;
    writeln!(out, "{top}")?;
    let mut unvisited = vec![0];
    while let Some(children) = unvisited.pop().map(|at| tree.children_of(at)) {
        for path in &tree.paths[children.clone()] {
            writeln!(out, "{}", one_line(path))?;
        }
        unvisited.extend(children.rev());
    }
    tree.finish()
}

pub async fn delete(zk: &mut Session, top: &str, at_once: usize) -> Result<(), Failure> {
    // ZooKeeper would refuse the root itself, but only once everything else was gone.
    if top == "/" {
        Err("Arguments are not valid : /; delete each of its children by name".to_owned())?;
    }
    let mut tree = Subtree::read(zk, top, usize::MAX, false).await?;
    if tree.refusal.is_some() {
        return tree.finish();
    }
    tree.paths.reverse();
    for batch in tree.paths.chunks(at_once.max(1)) {
        let answers = zk.delete_all(batch, -1).await.map_err(|code| refusal(code, top))?;
        for (path, answer) in batch.iter().zip(answers) {
            if let Some(code) = answer.err().filter(|code| *code != Code::NO_NODE) {
                Err(refusal(code, path))?;
            }
        }
    }
    Ok(())
}

pub async fn set_acl(
    zk: &mut Session,
    top: &str,
    acl: &[Acl],
    version: i32,
) -> Result<(), Failure> {
    let mut tree = Subtree::read(zk, top, usize::MAX, false).await?;
    for path in &tree.paths {
        match zk.set_acl(path, acl, version).await {
            Ok(_) | Err(Code::NO_NODE) => {}
            Err(code @ Code::CONNECTION_LOSS) => Err(refusal(code, path))?,
            Err(code) => _ = tree.refusal.get_or_insert(refusal(code, path)),
        }
    }
    tree.finish()
}

pub async fn draw(
    zk: &mut Session,
    top: &str,
    depth: usize,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let tree = Subtree::read(zk, top, depth, false).await?;
    // Each node with the lines that lead to it, and those that lead past it.
    let mut unvisited = vec![(0, String::new(), String::new())];
    while !unvisited.is_empty() {
        let (mut labels, mut paths) = (Vec::new(), Vec::new());
        while paths.len() < READS_AT_ONCE
            && let Some((at, lead, past)) = unvisited.pop()
        {
            let (path, children) = (&tree.paths[at], tree.children_of(at));
            let name = if at == 0 { top } else { path.rsplit('/').next().unwrap_or_default() };
            labels.push(lead + &one_line(name));
            paths.push(path.clone());
            unvisited.extend(children.clone().rev().map(|child| {
                let (to, by) = if child + 1 == children.end {
                    ("└── ", "    ")
                } else {
                    ("├── ", "│   ")
                };
                (child, past.clone() + to, past.clone() + by)
            }));
        }
        let nodes = zk.get_all(&paths).await.map_err(|code| refusal(code, top))?;
        for (label, node) in labels.into_iter().zip(nodes) {
            let (data, owner) = node.map_or((None, 0), |(data, stat)| (data, stat.owner));
            let mut preview = one_line(data.unwrap_or_default());
            if let Some((end, _)) = preview.char_indices().nth(PREVIEW_CHARACTERS) {
                preview.replace_range(end.., "…");
            }
            let mark = if owner == 0 { "" } else { " (ephemeral)" };
            writeln!(out, "{label}{mark}{}{preview}", if preview.is_empty() { "" } else { "  " })?;
        }
    }
    tree.finish()
}
