// Aedes is a library, so this is its README's server. Arguments: its folder, a port, and filters to forbid.
import { createRequire } from 'node:module'
import { createServer } from 'node:net'
import { pathToFileURL } from 'node:url'

const [folder, port, ...forbidden] = process.argv.slice(2)
const { Aedes } = await import(pathToFileURL(createRequire(`${folder}/`).resolve('aedes')))

const broker = await Aedes.createBroker()
if (forbidden.length) {
  broker.authorizeSubscribe = (client, subscription, done) =>
    forbidden.includes(subscription.topic) ? done(new Error('forbidden')) : done(null, subscription)
}
createServer(broker.handle).listen(Number(port), '127.0.0.1')
