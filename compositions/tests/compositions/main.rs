mod expressions;
mod guards;
mod properties;
mod references;
mod support;
mod values;
mod walk;
