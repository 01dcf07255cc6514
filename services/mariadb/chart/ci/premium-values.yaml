image: mariadb
nodes: 3
rootPassword: example
tls: {ca: example, cert: example, key: example}
metrics: {enabled: true, image: exporter}
