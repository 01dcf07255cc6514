greeting: hello
password: first-password
random: false
extra: false
hook: ""
# While true, the hook waits for the file /tmp/proceed.
hookStalls: false
hookEvents: post-install,post-upgrade
objects: []
image: localhost/redis
store: {enabled: false, replicas: 0, size: 1Mi, class: null, serviceName: store}
