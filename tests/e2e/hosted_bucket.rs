//! The bucket service with the real AWS provider, against moto. Each run takes seconds, so it is all one story.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};
use sutler_tests::{
    Broker,
    broker::{Builder, Instance, Outcome},
    moto::{Key, Moto, ROLE, ROLE_ARN, TOKEN},
    repo_root, tofu,
    wait::eventually,
};

fn shipped(path: &str) -> String {
    fs::read_to_string(repo_root().join("services").join(path)).unwrap()
}

fn with(settings: &Builder, variables: [(&str, &str); 2]) -> Builder {
    variables.into_iter().fold(settings.clone(), |settings, (name, value)| settings.env(name, value))
}

fn log_in(broker: &Broker, key: &Key) {
    let folder = broker.dir().join("login");
    fs::write(folder.join("AWS_ACCESS_KEY_ID"), &key.id).unwrap();
    fs::write(folder.join("AWS_SECRET_ACCESS_KEY"), &key.secret).unwrap();
}

/// Serves the shipped service under this version, with these values over the shipped Environment's.
async fn publish(broker: &mut Broker, moto: &Moto, version: &str, mut aws: Value) {
    aws["provider"] = moto.provider_settings();
    aws["s3Endpoint"] = moto.url.clone().into();
    let spec = json!({"values": {"aws": aws}, "secrets": {"aws": {"file": broker.dir().join("login")}}});
    let site =
        json!({"apiVersion": "sutler.dev/v1", "kind": "Environment", "metadata": {"name": "site"}, "spec": spec});
    fs::write(broker.dir().join("site.yaml"), site.to_string()).unwrap();
    let service = shipped("bucket/bucket.yaml").replace("version: 1.0.0", &format!("version: {version}"));
    fs::write(broker.catalog_dir().join("bucket/bucket.yaml"), service).unwrap();
    broker.restart().await;
}

async fn upgrade(instance: &Instance, version: &str) -> Outcome {
    instance.update(json!({"maintenance_info": {"version": version}})).await
}

#[track_caller]
fn refusal(outcome: Outcome) -> String {
    assert!(!outcome.is_success);
    outcome.last.description().to_owned()
}

#[tokio::test]
async fn a_bucket_from_order_to_deletion() {
    let moto = Moto::start();
    let (tester, login) = (moto.administrator("tester").await, moto.administrator("broker").await);
    let aws = async |call: &str, arguments: Value| moto.call(&tester, call, arguments).await.unwrap();
    let names = async |call: &str, list: &str, field: &str| {
        let listing = aws(call, json!({})).await;
        listing[list].as_array().unwrap().iter().map(|item| item[field].clone()).collect::<Vec<_>>()
    };
    let mut broker = ["environment.yaml", "bucket/bucket/main.tf", "bucket/access/main.tf"]
        .into_iter()
        .fold(tofu::broker(), |broker, path| broker.file(path, &shipped(path)))
        .env("SUTLER_TOFU_ENV_AWS_ENDPOINT_URL", &moto.url)
        .flag("--environment=site.yaml")
        .side_file("token", TOKEN)
        .prepare()
        .await;

    // The login is empty, so the order is made with the service account's role.
    moto.make_role().await;
    fs::create_dir(broker.dir().join("login")).unwrap();
    let token = broker.dir().join("token").display().to_string();
    let web_identity = [("AWS_ROLE_ARN", ROLE_ARN), ("AWS_WEB_IDENTITY_TOKEN_FILE", &token)];
    let plain = broker.settings.clone();
    broker.settings = with(&plain, web_identity);
    publish(&mut broker, &moto, "1.0.0", json!({"checkEvery": "5s"})).await;
    let instance = broker.osb().instance("photos", "bucket", "standard");
    instance.provision(json!({})).await.succeeded();
    let name = names("s3.list_buckets", "Buckets", "Name").await.remove(0);
    let bucket = || json!({"Bucket": name});

    // A tag that is changed by hand is put back.
    let tags = async || -> BTreeMap<String, String> {
        let (mut answer, text) =
            (aws("s3.get_bucket_tagging", bucket()).await, |it: &Value| it.as_str().unwrap().to_owned());
        answer["TagSet"].take().as_array().unwrap().iter().map(|tag| (text(&tag["Key"]), text(&tag["Value"]))).collect()
    };
    let original = tags().await;
    assert!(["sutler.dev/owner", "sutler.dev/team"].iter().all(|key| original.contains_key(*key)), "{original:?}");
    let edited = json!({"TagSet": [{"Key": "sutler.dev/owner", "Value": "nobody"}]});
    aws("s3.put_bucket_tagging", json!({"Bucket": name, "Tagging": edited})).await;
    eventually("the tag is put back", || async { tags().await == original }).await;
    eventually("the repair is over", || async { broker.metric("sutler_drift").await >= 1.0 }).await;
    // What S3 adds to the encryption rule by itself is no drift.
    assert!(aws("s3.get_bucket_encryption", bucket()).await.to_string().contains("SSE-C"));
    assert_eq!(moto.count(&format!("PUT /{}?encryption", name.as_str().unwrap())).await, 1);

    // EKS Pod Identity gives the same role.
    let agent = format!("{}/v1/credentials", moto.url);
    let pod_identity =
        [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*agent), ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token)];
    broker.settings = with(&plain, pod_identity);
    publish(&mut broker, &moto, "1.1.0", json!({"checkEvery": "never"})).await;
    upgrade(&instance, "1.1.0").await.succeeded();
    assert!(moto.count("GET /v1/credentials").await > 0);

    // A login in the catalog wins over the role, which from here on may do nothing.
    broker.settings = with(&plain, web_identity);
    log_in(&broker, &login);
    aws("iam.delete_role_policy", json!({"RoleName": ROLE, "PolicyName": "all"})).await;

    // Another name would replace the bucket.
    publish(&mut broker, &moto, "2.0.0", json!({"checkEvery": "never", "namePrefix": "other-"})).await;
    let cause = refusal(upgrade(&instance, "2.0.0").await);
    assert!(cause.contains("aws_s3_bucket.this would be replaced"), "{cause}");

    // A binding reaches the objects of its own bucket, and nothing else.
    let credentials = instance.bind("app", json!({})).await.credentials();
    assert_eq!((&credentials["bucket"], &credentials["endpoint"]), (&name, &json!(moto.url)));
    let text = |field: &str| credentials[field].as_str().unwrap().to_owned();
    let key = Key { id: text("access_key_id"), secret: text("secret_access_key") };
    let put = async |bucket: &Value| {
        moto.call(&key, "s3.put_object", json!({"Bucket": bucket, "Key": "a", "Body": "photo"})).await.map(drop)
    };
    put(&name).await.unwrap();
    let object = json!({"Bucket": name, "Key": "a"});
    assert_eq!(moto.call(&key, "s3.get_object", object.clone()).await.unwrap()["Body"], "photo");
    aws("s3.create_bucket", json!({"Bucket": "another"})).await;
    assert_eq!(put(&json!("another")).await, Err("AccessDenied".into()));
    assert_eq!(moto.call(&key, "s3.delete_public_access_block", bucket()).await, Err("AccessDenied".into()));

    // The rest is done with a new login.
    log_in(&broker, &moto.administrator("rotated").await);
    aws("iam.delete_access_key", json!({"UserName": "broker", "AccessKeyId": login.id})).await;
    instance.unbind("app").await.succeeded();
    assert_eq!(put(&name).await, Err("InvalidAccessKeyId".into()));

    // It holds an object, so it stays, private and encrypted, until the parameter allows its deletion.
    let cause = refusal(instance.deprovision().await);
    assert!(cause.contains("deleteObjects") && cause.contains("BucketNotEmpty"), "{cause}");
    assert_eq!(aws("s3.get_object", object).await["Body"], "photo");
    let block = aws("s3.get_public_access_block", bucket()).await;
    assert_eq!(block["PublicAccessBlockConfiguration"]["RestrictPublicBuckets"], true);
    assert!(aws("s3.get_bucket_encryption", bucket()).await.to_string().contains("AES256"));
    instance.update(json!({"parameters": {"deleteObjects": true}})).await.succeeded();
    instance.deprovision().await.succeeded();

    assert_eq!(names("s3.list_buckets", "Buckets", "Name").await, ["another"]);
    assert_eq!(names("iam.list_users", "Users", "UserName").await, ["tester", "broker", "rotated"]);
    assert!(![&key.secret, &login.secret].iter().any(|secret| broker.log().contains(*secret)));
}
