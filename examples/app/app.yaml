# An application that uses a database and, if it is given one, a cache. All run on Sutler's own machine.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: app}
spec:
  description: A demo application that counts how often it has started
  composition: app
  uses:
    database: {service: database}
    cache: {service: cache, optional: true}
  plans: [{name: small, description: One process}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: app}
spec:
  resources:
    server:
      disposable: true
      process:
        command: [sh, -e, app.sh]
        env:
          PGHOST: "{{uses.database.credentials.host}}"
          PGPORT: "{{string uses.database.credentials.port}}"
          PGDATABASE: "{{uses.database.credentials.database}}"
          PGUSER: "{{uses.database.credentials.username}}"
          PGPASSWORD: "{{uses.database.credentials.password}}"
          CACHE_PORT: '{{string (default uses.cache.credentials.port "")}}'
          CACHE_USER: '{{default uses.cache.credentials.username ""}}'
          REDISCLI_AUTH: '{{default uses.cache.credentials.password ""}}'
        files:
          app.sh: |
            #!/bin/sh
            starts=$(psql -qAt -c 'create table if not exists starts (); insert into starts default values; select count(*) from starts')
            [ -z "$CACHE_PORT" ] || redis-cli -e -p "$CACHE_PORT" --user "$CACHE_USER" set starts "$starts" >/dev/null
            echo "start number $starts"
            exec sleep 2147483647
