# Small enough for a machine of two cores.
image: {tag: new}
allInOne: {resources: {requests: {cpu: 50m}}}
core: {resources: {requests: {cpu: 50m}}}
shim: {resources: {requests: {cpu: 50m}}}
