// Receives one push in the Functions Framework and verifies its token.
// The argument is the issuer's URL.
import assert from 'node:assert/strict';
import {once} from 'node:events';
import {cloudEvent} from '@google-cloud/functions-framework';
import {getTestServer} from '@google-cloud/functions-framework/testing';
import {PubSub} from '@google-cloud/pubsub';
import {OAuth2Client} from 'google-auth-library';

const issuer = process.argv[2];
const account = 'pusher@example.com';

const received = new Promise(resolve => cloudEvent('receive', event => resolve(event)));
const server = getTestServer('receive').listen(0, '127.0.0.1');
await once(server, 'listening');
const requested = once(server, 'request');
const audience = `http://127.0.0.1:${server.address().port}/`;

const pubsub = new PubSub({projectId: 'local'});
const [topic] = await pubsub.createTopic('orders');
await topic.createSubscription('function', {
  pushConfig: {pushEndpoint: audience, oidcToken: {serviceAccountEmail: account}},
});
const id = await topic.publishMessage({data: Buffer.from('hello'), attributes: {region: 'eu'}});

const event = await received;
assert.equal(event.id, id);
assert.equal(event.type, 'google.cloud.pubsub.topic.v1.messagePublished');
assert.equal(event.source, '//pubsub.googleapis.com/projects/local/topics/orders');
assert.equal(Buffer.from(event.data.message.data, 'base64').toString(), 'hello');
assert.deepEqual(event.data.message.attributes, {region: 'eu'});

const [request] = await requested;
const idToken = request.headers.authorization.replace(/^Bearer /, '');
const client = new OAuth2Client({
  issuers: [issuer],
  endpoints: {oauth2FederatedSignonPemCertsUrl: `${issuer}/oauth2/v1/certs`},
});
const claims = (await client.verifyIdToken({idToken, audience})).getPayload();
assert.equal(claims.email, account);
assert.equal(claims.email_verified, true);
await assert.rejects(client.verifyIdToken({idToken, audience: 'another'}), /Wrong recipient/);

await pubsub.close();
server.close();
server.closeAllConnections();
console.log('passed');
