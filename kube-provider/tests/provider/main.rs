mod cluster;
mod connections;
