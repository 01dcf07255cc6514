apiVersion: v2
name: mariadb
description: A MariaDB Galera cluster of one or three nodes, of which one takes the clients
version: 1.0.0
