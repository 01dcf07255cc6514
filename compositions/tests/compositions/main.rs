mod expressions;
mod guards;
mod later;
mod properties;
mod references;
mod support;
mod values;
mod walk;
