# For the portal's tests of backups, actions, logs and rollouts. The data of "notes" is one file.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: notes}
spec:
  description: One file
  composition: notes
  keepDeleted: 1h
  parameters: {properties: {colour: {type: string, enum: [red, blue], default: red}}}
  plans:
    - {name: small, description: Small, costs: [{amount: {usd: 36000}, unit: HOURLY}]}
    - {name: large, description: Large}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: notes}
spec:
  let:
    env: {DIR: "{{resources.server.dir}}"}
  resources:
    key: {password: {length: 32}}
    spare-key: {password: {length: 32}}
    server:
      process:
        command: [sh, -c, 'cat settings; echo "<i class=injected>up</i>"; echo $$ >pid; exec sleep 600']
        files:
          settings: |
            key {{resources.key.value}}
            colour {{params.colour}}
            edition first
  backup:
    env: "{{let.env}}"
    dump: [sh, -ec, 'cd "$DIR"; cat data']
    load: [sh, -ec, 'cd "$DIR"; cat >data']
  actions:
    append:
      description: Add a line
      by: tenant
      parameters: {properties: {text: {type: string, minLength: 2}}, required: [text]}
      run:
        env: {DIR: "{{resources.server.dir}}", TEXT: "{{action.params.text}}"}
        command: [sh, -ec, 'cd "$DIR"; echo "$TEXT" >>data; cat data']
    wipe:
      description: Forget all
      by: tenant
      destructive: true
      run: {env: "{{let.env}}", command: [sh, -ec, 'cd "$DIR"; echo wiped >data']}
    wait: {description: Take long, by: tenant, run: {command: [sleep, "600"]}}
    compact: {description: For the operator, run: {command: ["true"]}}
  binding:
    credentials: {dir: "{{resources.server.dir}}"}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: reader}
spec:
  description: Uses notes
  composition: plain
  uses: {notes: {service: notes}}
  plans: [{name: small, description: Small}]
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: page}
spec:
  description: A part of notes
  composition: plain
  parent: {service: notes}
  plans: [{name: small, description: Small}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: plain}
spec:
  resources:
    key: {password: {}}
