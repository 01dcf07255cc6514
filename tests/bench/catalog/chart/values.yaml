password: unset
workers: 1
logLevel: info
