package client

const OwnFetchLimit, MinRequestLimit = ownFetchLimit, minRequestLimit
