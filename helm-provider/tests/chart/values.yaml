greeting: hello
password: first-password
random: false
extra: false
hook: ""
hookEvents: post-install,post-upgrade
image: localhost/redis
store: {enabled: false, replicas: 0, size: 1Mi, class: null, serviceName: store}
