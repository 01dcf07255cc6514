apiVersion: sutler.dev/v1
kind: Test
metadata: {name: mariadb-database-keeps-its-rows}
spec:
  service: mariadb-database
  plan: default
  expect:
    credentials: {database: exampleinstance000, username: examplebinding0000}
  live:
    needs: {parent_reference: {service: mariadb, plan: small-standard}}
    run:                           # needs the mariadb client, and a way to the instance's address
      - sh
      - -ec
      - |
        sql() {
          MYSQL_PWD=$CREDENTIAL_PASSWORD mariadb --no-defaults -h "$CREDENTIAL_HOST" -P "$CREDENTIAL_PORT" \
            -u "$CREDENTIAL_USERNAME" -Ne "$1" "$CREDENTIAL_DATABASE"
        }
        case $STEP in
          ready) sql 'CREATE TABLE notes (id INT PRIMARY KEY); INSERT INTO notes VALUES (1)' ;;
          backed-up) sql 'INSERT INTO notes VALUES (2)' ;;
          *) test "$(sql 'SELECT id FROM notes')" = 1 ;;
        esac
