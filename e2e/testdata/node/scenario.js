// Google's Node client against the server in PUBSUB_EMULATOR_HOST.
import assert from 'node:assert/strict';
import {Encodings, PubSub, SchemaTypes} from '@google-cloud/pubsub';

const pubsub = new PubSub({projectId: 'local'});
// JetStream has no exactly-once delivery, snapshots or policies.
const embedded = !process.env.ON_JETSTREAM;

// Streams until count messages have been acked and the server has confirmed it.
async function receive(name, count) {
  const subscription = pubsub.subscription(name);
  const messages = [];
  await new Promise((resolve, reject) => {
    subscription.on('error', reject).on('message', message => {
      if (messages.push(message) === count) resolve();
    });
  });
  for (const outcome of await Promise.all(messages.map(m => m.ackWithResponse()))) {
    assert.equal(outcome, 'SUCCESS');
  }
  await subscription.close();
  return messages;
}

const numbers = messages => messages.map(m => JSON.parse(m.data).n);

const definition = {type: 'record', name: 'Order', fields: [{name: 'n', type: 'int'}]};
const schema = await pubsub.createSchema('order', SchemaTypes.Avro, JSON.stringify(definition));
await pubsub.createTopic({name: 'orders', messageRetentionDuration: {seconds: 3600}, schemaSettings: {schema: await schema.getName(), encoding: Encodings.Json}});
const topic = pubsub.topic('orders', {messageOrdering: true});
await assert.rejects(pubsub.createTopic('orders'), {code: 6});
await assert.rejects(topic.publishMessage({json: {n: 'one'}}), {code: 3});

const [ordered] = await topic.createSubscription('ordered', {enableMessageOrdering: true});
await topic.createSubscription('once', {enableExactlyOnceDelivery: embedded, filter: 'attributes.parity = "1"'});
if (embedded) await ordered.createSnapshot('before');

const all = [0, 1, 2, 3, 4, 5];
await Promise.all(all.map(n => topic.publishMessage({json: {n}, orderingKey: 'k', attributes: {parity: `${n % 2}`}})));

const first = await receive('ordered', all.length);
assert.deepEqual(numbers(first), all);
assert.equal(first[0].attributes.googclient_schemaencoding, 'JSON');
assert.deepEqual(numbers(await receive('once', 3)).sort(), [1, 3, 5]);

await ordered.seek(embedded ? 'before' : new Date(0));
assert.deepEqual(numbers(await receive('ordered', all.length)), all);

if (embedded) {
  await topic.iam.setPolicy({bindings: [{role: 'roles/pubsub.publisher', members: ['allUsers']}]});
  const [policy] = await topic.iam.getPolicy();
  assert.deepEqual(policy.bindings[0].members, ['allUsers']);
}

await pubsub.close();
console.log('passed');
