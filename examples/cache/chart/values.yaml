image: docker.io/library/redis:7
memory: 256Mi
eviction: noeviction
password: change-me
